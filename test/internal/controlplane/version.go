package controlplane

import (
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// defaultVersion is the Kubernetes version on which every test must run. It must match hack/install.sh.
const defaultVersion = "1.34"

// Skipper is a scope that can be skipped, as a test can.
type Skipper interface {
	scope.T
	Skipf(format string, args ...any)
}

// IsVersionAtLeast reports whether the installed API server's version is at least minimum, such as "1.30".
func IsVersionAtLeast(t scope.T, minimum string) bool {
	t.Helper()
	out, err := process.RunBinary(t, "kube-apiserver", "--version")
	scope.Must(t, err)
	installed, err := version.ParseGeneric(strings.TrimPrefix(strings.TrimSpace(out), "Kubernetes "))
	scope.Must(t, err)
	return installed.AtLeast(version.MustParseGeneric(minimum))
}

// RequireVersion skips t if the API server is older than minimum, such as "1.30". reason completes the
// sentence "This test needs Kubernetes 1.30, because …". It fails t if minimum exceeds defaultVersion,
// because `make test` would then skip t too.
func (c *Cluster) RequireVersion(t Skipper, minimum, reason string) {
	t.Helper()
	required := version.MustParseGeneric(minimum)
	if version.MustParseGeneric(defaultVersion).LessThan(required) {
		t.Fatalf("This test needs Kubernetes %s, but every test must run on %s.", minimum, defaultVersion)
	}
	if !IsVersionAtLeast(t, minimum) {
		t.Skipf("This test needs Kubernetes %s, because %s.", minimum, reason)
	}
}
