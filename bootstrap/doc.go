// Package bootstrap provisions and renews a serving certificate that the Kubernetes
// API server trusts, for a server in the cluster.
//
// An operator built on controller-runtime should use package
// [github.com/hookcert/hookcert/webhookserver], which runs a [Bootstrapper] at
// the right point of a manager's lifecycle. Any other server calls [New], gets its
// certificate from [Bootstrapper.GetCertificate], runs [Bootstrapper.Start], and
// reports [Bootstrapper.ReadyCheck] to its readiness probe.
//
// # Certificate selection
//
// A source provides a candidate certificate: a self-signed one by default, or one from
// an external CA, cert-manager, OpenShift's Service CA, a Secret or mounted files.
// Its roots are injected into the caBundle of each target: the webhook
// configurations, CRDs and APIServices that reference this server. The candidate
// replaces the serving certificate only when it verifies against every caBundle
// that an API server may still have cached. A renewal, a CA rotation or a change of
// source therefore fails no call. A new self-signed CA is cross-signed by the old
// one, so its certificate verifies against the old caBundle and is served immediately.
//
// Every replica runs this protocol independently, with no leader election. In steady state
// it only watches objects. [Permissions] returns the RBAC rules that it requires.
//
// # Private keys
//
// Private keys are stored in memory and, for a self-signed CA, in one Secret. They are
// never logged, and are written to disk only in [Options.ExportDir].
//
// # Compatibility
//
// Every later release reads the data that a release stores in the Secret, in
// annotations and in the export directory.
package bootstrap
