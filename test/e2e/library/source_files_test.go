package library

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
	"github.com/hookcert/hookcert/test/internal/operator"
	"github.com/hookcert/hookcert/test/internal/testpki"
	"github.com/hookcert/hookcert/test/internal/wait"
)

// keyPairDir is a directory that contains tls.crt and tls.key, with several methods to update them.
type keyPairDir struct {
	t    *testing.T
	path string
}

func (d keyPairDir) joinPath(names ...string) string {
	return filepath.Join(d.path, filepath.Join(names...))
}

// forEachFile calls visit with the name and content of leaf's tls.key, then of its tls.crt.
func (d keyPairDir) forEachFile(leaf *testpki.Cert, visit func(name string, data []byte) error) {
	d.t.Helper()
	scope.Must(d.t, errors.Join(visit("tls.key", leaf.KeyPEM()), visit("tls.crt", leaf.ChainPEM())))
}

func (d keyPairDir) writeFile(name string, data []byte) error {
	return os.WriteFile(d.joinPath(name), data, 0o600)
}

func (d keyPairDir) writeKeyPair(leaf *testpki.Cert) { d.forEachFile(leaf, d.writeFile) }

// swapSymlink writes leaf to a new subdirectory and atomically replaces ..data, as the kubelet does.
func (d keyPairDir) swapSymlink(leaf *testpki.Cert) {
	oldVersion, _ := os.Readlink(d.joinPath("..data"))
	version := ".." + leaf.SerialNumber.String()
	scope.Must(d.t, os.Mkdir(d.joinPath(version), 0o700))
	keyPairDir{d.t, d.joinPath(version)}.writeKeyPair(leaf)
	scope.Must(d.t,
		errors.Join(os.Symlink(version, d.joinPath("..data_tmp")),
			os.Rename(d.joinPath("..data_tmp"), d.joinPath("..data"))))
	if oldVersion != "" {
		scope.Must(d.t, os.RemoveAll(d.joinPath(oldVersion)))
		return
	}
	d.forEachFile(leaf, func(name string, _ []byte) error {
		return errors.Join(os.Symlink(filepath.Join("..data", name), d.joinPath("link")),
			os.Rename(d.joinPath("link"), d.joinPath(name)))
	})
}

var fileUpdateMethods = []struct {
	name   string
	update func(d keyPairDir, leaf *testpki.Cert)
}{
	{"in-place write", keyPairDir.writeKeyPair},
	{"delete and create", func(d keyPairDir, leaf *testpki.Cert) {
		d.forEachFile(leaf, func(name string, _ []byte) error { return os.Remove(d.joinPath(name)) })
		wait.Sleep(d.t, 100*time.Millisecond)
		d.writeKeyPair(leaf)
	}},
	{"rename", func(d keyPairDir, leaf *testpki.Cert) {
		d.forEachFile(leaf, func(name string, data []byte) error {
			return errors.Join(d.writeFile("new", data), os.Rename(d.joinPath("new"), d.joinPath(name)))
		})
	}},
	{"hard link and rename", func(d keyPairDir, leaf *testpki.Cert) {
		d.forEachFile(leaf, func(name string, data []byte) error {
			return errors.Join(os.Link(d.joinPath(name), d.joinPath(name+".old")), d.writeFile("new", data),
				os.Rename(d.joinPath("new"), d.joinPath(name)))
		})
	}},
	{"delayed certificate write", func(d keyPairDir, leaf *testpki.Cert) {
		d.forEachFile(leaf, func(name string, data []byte) error {
			defer wait.Sleep(d.t, 1100*time.Millisecond)
			return d.writeFile(name, data)
		})
	}},
	{"directory replacement", func(d keyPairDir, leaf *testpki.Cert) {
		scope.Must(d.t, errors.Join(os.RemoveAll(d.path), os.Mkdir(d.path, 0o700)))
		d.writeKeyPair(leaf)
	}},
	{"symlink swap", keyPairDir.swapSymlink},
	{"second symlink swap", keyPairDir.swapSymlink},
}

func TestFilesSource_ReloadsAfterEachUpdateMethod(t *testing.T) {
	t.Parallel()
	for name, notified := range map[string]bool{"FileNotification": true, "ResyncOnly": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			in := fixture.New(t, sharedCluster, fixture.Validating)
			ca := testpki.NewCA(t, testpki.Spec{})
			spec := testpki.Spec{Names: []string{in.DNSName()}}
			in.SetBundle(fixture.Validating, ca.PEM())
			opts := in.Options()
			dir := keyPairDir{t, opts.Certs.CertDir}
			if !notified {
				// The watched directory gets no events, so only the periodic resync detects a change.
				dir.path = t.TempDir()
				for _, name := range []string{"tls.crt", "tls.key"} {
					scope.Must(t, os.Symlink(dir.joinPath(name), filepath.Join(opts.Certs.CertDir, name)))
				}
			}
			dir.writeKeyPair(ca.IssueLeaf(t, spec))
			pod := operator.StartInProcess(in, opts, operator.Options{})
			pod.WaitReady()
			in.WaitServing()
			traffic := in.StartLoad()

			for _, method := range fileUpdateMethods {
				leaf := ca.IssueLeaf(t, spec)
				method.update(dir, leaf)
				pod.WaitForLeaf("the key pair updated by "+method.name, leaf)
			}
			traffic.StopAndCheck()
		})
	}
}

func TestFilesSource_ReloadsChainOnlyChange(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster)
	opts := in.Options()
	dir := keyPairDir{t, opts.Certs.CertDir}
	leaf := testpki.NewCA(t, testpki.Spec{}).IssueIntermediate(t, testpki.Spec{}).IssueLeaf(t,
		testpki.Spec{Names: []string{in.DNSName()}})
	scope.Must(t, errors.Join(dir.writeFile("tls.key", leaf.KeyPEM()), dir.writeFile("tls.crt", leaf.PEM())))
	pod := operator.StartInProcess(in, opts, operator.Options{})
	pod.WaitReady()
	scope.Must(t, dir.writeFile("tls.crt", leaf.ChainPEM()))
	pod.WaitForLeaf("the longer chain", leaf)
}

func TestFilesSource_LoadsAndRenewsLateFilesOnLeaderAndStandby(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.Validating, fixture.CRD)
	opts := in.Options()
	opts.Certs.Source = "files"
	dir := keyPairDir{t, filepath.Join(opts.Certs.CertDir, "late")}
	opts.Certs.CertDir = dir.path
	var pods []*operator.Process
	for range 2 {
		pod := operator.StartProcess(in, opts, operator.Options{LeaderElection: true})
		wait.Until(t, "healthz passes", pod.CheckHealthy)
		pods = append(pods, pod)
	}
	wait.CheckInvariant(t, 2*time.Second, "the replicas are live and not ready", func() error {
		if pods[0].CheckReady() == nil {
			return errors.New("the replica is ready without a certificate")
		}
		return errors.Join(pods[0].CheckHealthy(), pods[1].CheckHealthy())
	})

	installKeyPair := func(notAfter time.Time) {
		leaf := testpki.NewCA(t, testpki.Spec{NotAfter: notAfter}).IssueLeaf(t,
			testpki.Spec{Names: []string{in.DNSName()}, NotAfter: notAfter})
		scope.Must(t, errors.Join(os.MkdirAll(dir.path, 0o700), dir.writeFile("ca.crt", leaf.Parent.PEM())))
		dir.writeKeyPair(leaf)
		for _, pod := range pods {
			pod.WaitForLeaf("the installed key pair", leaf)
			pod.WaitReady()
		}
	}
	expiry := time.Now().Add(12 * time.Second)
	installKeyPair(expiry)
	in.WaitServing()
	traffic := in.StartLoad()
	installKeyPair(time.Time{})
	wait.Sleep(t, time.Until(expiry.Add(time.Second)))
	traffic.WaitForCalls(10)
	traffic.StopAndCheck()
}

// kubeletSyncSkew is the delay between the volume updates of two replicas.
// On a cluster it is up to 90 seconds; all values above the settle period are equivalent.
const kubeletSyncSkew = 4 * time.Second

func TestFilesSource_DifferentCAsCauseNoWriteConflictLoop(t *testing.T) {
	t.Parallel()
	in := fixture.New(t, sharedCluster, fixture.AllKinds...)
	earlyOpts := in.NewSourceOptions("files")
	lateOpts := in.NewSourceOptions("files")
	oldCA := testpki.NewCA(t, testpki.Spec{})
	newCA := testpki.NewCA(t, testpki.Spec{})
	oldKeyPairFiles := fixture.EncodeKeyPair(in.IssueLeaf(oldCA))
	newKeyPairFiles := fixture.EncodeKeyPair(in.IssueLeaf(newCA))
	in.WriteSourceFiles(earlyOpts, oldKeyPairFiles)
	in.WriteSourceFiles(lateOpts, oldKeyPairFiles)
	d := operator.StartUnderLoad(in, earlyOpts, lateOpts)

	in.WriteSourceFiles(earlyOpts, newKeyPairFiles)
	d.Pods[0].WaitSignedBy(newCA.Certificate)
	wait.CheckInvariant(t, kubeletSyncSkew, "the late replica serves the old key pair", func() error {
		return d.Pods[1].Leaf().CheckSignatureFrom(oldCA.Certificate)
	})
	d.WaitForCalls()
	in.WriteSourceFiles(lateOpts, newKeyPairFiles)
	d.WaitSignedBy(newCA.Certificate)
	d.StopLoadAndCheck()

	in.ExpectRoots(oldCA.Certificate, newCA.Certificate)
	checkBundleWriteCount(in, 2)
}
