// Package process finds or builds the binaries that the harness runs, reserves loopback ports for
// them, and runs them as child processes. A child is killed when its test ends and, on Linux, when
// its parent exits for any reason.
package process

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// Process is a child process.
type Process struct {
	// Log contains its standard output and standard error.
	Log *Log

	t    scope.T
	name string
	cmd  *exec.Cmd
	done chan struct{}
	err  error

	terminate sync.Once
}

// Start runs a program with exactly the given environment. When t ends the
// process is killed; if t failed, the end of its output is logged. A report
// from the race detector fails t.
func Start(t scope.T, path string, args, env []string) *Process {
	t.Helper()
	p := &Process{
		Log:  &Log{},
		t:    t,
		name: filepath.Base(path),
		cmd:  exec.Command(path, args...),
		done: make(chan struct{}),
	}
	p.cmd.Env = append([]string{}, env...)
	p.cmd.Stdout = p.Log
	p.cmd.Stderr = p.Log
	p.cmd.SysProcAttr = newSysProcAttr()

	started := make(chan error)
	go func() {
		// The parent-death signal is tied to the thread that forked the child.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := p.cmd.Start()
		started <- err
		if err == nil {
			p.err = p.cmd.Wait()
			close(p.done)
		}
	}()
	scope.Must(t, <-started)

	t.Cleanup(func() {
		p.Kill()
		if _, report, found := strings.Cut(p.Log.String(), "WARNING: DATA RACE"); found {
			t.Errorf("data race in %s:%.8000s", p.name, report)
		}
		if t.Failed() {
			t.Logf("output of %s (pid %d):\n%s", p.name, p.PID(), p.Log.Tail())
		}
	})
	return p
}

// PID returns the process id.
func (p *Process) PID() int { return p.cmd.Process.Pid }

// Exited reports whether the process has exited.
func (p *Process) Exited() bool {
	select {
	case <-p.done:
		return true
	default:
		return false
	}
}

// Wait waits for the process to exit, and returns an error unless the exit code is 0.
func (p *Process) Wait() error {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(wait.DefaultTimeout):
		p.t.Fatalf("%s did not exit within %s", p.name, wait.DefaultTimeout)
	}
	return p.err
}

// Terminate sends SIGTERM and does not wait. It sends only one, since a second
// makes a controller-runtime program exit immediately.
func (p *Process) Terminate() { p.terminate.Do(func() { p.signal(syscall.SIGTERM) }) }

// Kill sends SIGKILL and waits. Any goroutine may call it.
func (p *Process) Kill() {
	p.signal(syscall.SIGKILL)
	<-p.done
}

// Suspend sends SIGSTOP.
func (p *Process) Suspend() { p.signal(syscall.SIGSTOP) }

// Resume sends SIGCONT.
func (p *Process) Resume() { p.signal(syscall.SIGCONT) }

func (p *Process) signal(s os.Signal) {
	_ = p.cmd.Process.Signal(s) // It fails only if the process has exited.
}
