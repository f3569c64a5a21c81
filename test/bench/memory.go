package main

import (
	"crypto/rand"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// secretSize is the approximate size in bytes of a Secret with a chain and an RSA key.
const secretSize = 4 << 10

// maxMemoryOverheadMiB limits the difference between hookcert's resident set and the floor's.
const maxMemoryOverheadMiB = 4

// idleMemoryDelay is the delay between readiness and the reading of a pod's memory.
const idleMemoryDelay = time.Second

// The fields of /proc/PID/status for the current and the peak resident set size.
const (
	residentSetField     = "VmRSS:"
	peakResidentSetField = "VmHWM:"
)

// measureMemory measures the resident set of a ready operator whose namespace contains many other Secrets.
func (b *benchmark) measureMemory(t scope.T) {
	n := newNamespace(t)
	n.createSecrets(t, b.secretCount)
	for _, c := range b.contenders {
		evictFromPageCache(t, c.binary)
	}
	resident := b.table.add(fmt.Sprintf("Resident memory beside %d other Secrets, MiB", b.secretCount), 1)
	interleave(b.reducedRunCount(3), b.contenders, func(c *contender) {
		runScoped(t, func(t scope.T) {
			p := n.install(t, c).startPod()
			p.waitUntilAdmitted()
			resident.record(c, p.readIdleMemory(residentSetField))
		})
	})
	resident.compareDifference(resident.samples[floor], floor, maxMemoryOverheadMiB)
}

// readIdleMemory returns field of /proc/PID/status, in MiB, idleMemoryDelay after the pod is ready.
func (p *pod) readIdleMemory(field string) float64 {
	t := p.installation.t
	p.waitUntilReady()
	wait.Sleep(t, idleMemoryDelay)
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	scope.Must(t, err)
	_, line, _ := strings.Cut(string(status), field)
	var kib float64
	_, err = fmt.Sscan(line, &kib)
	scope.Must(t, err)
	return kib / 1024
}

// evictFromPageCache drops the binary at path from the page cache. On a page fault, Linux also maps
// adjacent cached pages, so the file's cache state changes the resident set by several MiB.
func evictFromPageCache(t scope.T, path string) {
	file, err := os.Open(path)
	scope.Must(t, err)
	defer file.Close()
	scope.Must(t, file.Sync())
	scope.Must(t, unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED))
}

func (n namespace) createSecrets(t scope.T, count int) {
	data := map[string][]byte{"data": make([]byte, secretSize)}
	_, _ = rand.Read(data["data"]) // It never fails.
	var group errgroup.Group
	group.SetLimit(16)
	for i := 0; i < count && t.Context().Err() == nil; i++ {
		secret := &corev1.Secret{Namespace: n.name, Name: fmt.Sprint("other-", i), Data: data}
		group.Go(func() error { return n.client().Create(t.Context(), secret.DeepCopy()) })
	}
	scope.Must(t, group.Wait())
}
