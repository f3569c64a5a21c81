package process

import "syscall"

// newSysProcAttr puts the child in its own process group, so that Ctrl-C reaches
// only the parent, which cleans up in order.
func newSysProcAttr() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
