package main

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// readCPUTime returns the user and system time that all threads of the process pid have used.
// It reads the process's CPU clock, which counts nanoseconds; /proc/PID/stat counts ticks of 10ms.
func readCPUTime(t scope.T, pid int) time.Duration {
	// This is the clock ID that clock_getcpuclockid(3) computes. 2 is CPUCLOCK_SCHED.
	clockID := int32(^pid<<3 | 2)
	var cpuTime unix.Timespec
	if err := unix.ClockGettime(clockID, &cpuTime); err != nil {
		t.Fatalf("read the CPU clock of process %d: %v", pid, err)
	}
	return time.Duration(cpuTime.Nano())
}

// readCPUTime returns the CPU time that the pod has used since exec.
func (p *pod) readCPUTime() time.Duration { return readCPUTime(p.installation.t, p.PID()) }
