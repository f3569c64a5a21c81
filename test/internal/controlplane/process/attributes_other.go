//go:build !linux

package process

import "syscall"

// newSysProcAttr leaves the child in the parent's process group: without a parent-death signal, only
// Ctrl-C can stop an orphaned child.
func newSysProcAttr() *syscall.SysProcAttr { return nil }
