// Package webhookserver is a controller-runtime webhook server that obtains its own
// certificate, and keeps the CA bundles that the API server uses up to date.
//
// To adopt it, call [NewManager] in place of ctrl.NewManager:
//
//	mgr, err := webhookserver.NewManager(ctrl.GetConfigOrDie(), ctrl.Options{...})
//
// The variable WEBHOOK_CERT_BOOTSTRAP=true enables certificate management, and
// WEBHOOK_CERT_SERVICE names the Service that routes to the server. With no WEBHOOK_*
// setting, the manager behaves as controller-runtime's does. Use [Options.NewManager]
// for defaults in code, flags or a configuration file.
//
// A program that builds its manager in another way, or has none, creates a server with
// [New] and adds [Server.StartedChecker] as a readiness check.
//
// A manager starts its webhook server on every replica and before its caches, so the
// server has a certificate in time for a cache that needs a conversion webhook. Package
// [github.com/hookcert/hookcert/bootstrap] describes how certificates are managed.
package webhookserver
