package tlspolicy

import (
	"context"
	"crypto"
	"crypto/tls"
	"errors"
	"slices"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

// Object is the object that contains OpenShift's TLS profile.
var Object = resource.Type{Group: "config.openshift.io", Plural: "apiservers", Kind: "APIServer"}.Named("", "cluster")

var errAPINotServed = errors.New("this cluster has no such API, because it is not OpenShift; unset --" + ProfileFlag)

// ProfileWatcher updates a DynamicPolicy from OpenShift's TLS profile.
type ProfileWatcher struct {
	policy    *DynamicPolicy
	api       kube.API
	discovery *reconcile.Retrier
	// isDiscovered indicates that discovery has completed, and isServed that it found the API.
	isDiscovered bool
	isServed     bool
	apiServer    *kube.Resource[apiServer]
}

// NewProfileWatcher returns the watcher for policy. It makes no request until Reconcile.
func NewProfileWatcher(client kube.Client, policy *DynamicPolicy) *ProfileWatcher {
	return &ProfileWatcher{
		policy:    policy,
		api:       client.API,
		discovery: client.NewRetrier(),
		apiServer: kube.NewResource(client, Object, kube.Decode[apiServer]),
	}
}

// Reconcile applies the cluster's profile. key is that of the serving certificate, or nil.
func (w *ProfileWatcher) Reconcile(key crypto.PublicKey, result *reconcile.Result) {
	if w.policy.mode == None || w.isDiscovered && !w.isServed {
		return
	}
	read := result.NewChild()
	w.readProfile(read)
	// If the read fails, only a required profile that has never been applied blocks readiness. In mode
	// auto the profile may not apply at all, so the failure must not keep the webhooks from being served.
	if i := slices.IndexFunc(read.Problems, func(p reconcile.Problem) bool { return p.Reason.IsError() }); i >= 0 {
		read.Blockers = nil
		if w.policy.Required() && w.policy.profile.Load() == nil {
			read.AddBlocker(reconcile.NotSynced, read.Problems[i])
		}
	}
	result.Merge(read)
	if cluster := w.apiServer.Object(); cluster != nil {
		w.applyProfile(cluster, key, result)
	}
}

func (w *ProfileWatcher) readProfile(result *reconcile.Result) {
	if !w.isDiscovered {
		w.discoverAPI(result)
		return
	}
	w.apiServer.Refresh(result)
	if w.apiServer.HasSynced() && w.apiServer.Object() == nil &&
		(w.policy.Required() || w.policy.profile.Load() != nil) {
		result.AddProblem(newProfileProblem("does not exist, so the TLS profile is unknown; create it"))
	}
}

// discoverAPI determines whether the cluster serves the API. A list would not show that, because RBAC is checked first.
func (w *ProfileWatcher) discoverAPI(result *reconcile.Result) {
	if w.discovery.CanStart(result) {
		w.discovery.Start(func(ctx context.Context) (func(), error) {
			isServed, err := kube.IsServed(ctx, w.api, Object.Type)
			if err != nil {
				return nil, err
			}
			if !isServed && w.policy.Required() {
				return nil, &reconcile.Error{Reason: reconcile.InvalidTLSProfile, Err: errAPINotServed}
			}
			return func() {
				w.isDiscovered = true
				w.isServed = isServed
			}, nil
		})
	}
	w.discovery.ReportPending(Object, "not read yet", result)
}

// applyProfile sets the profile of cluster on the policy, if it applies and is usable.
func (w *ProfileWatcher) applyProfile(cluster *apiServer, key crypto.PublicKey, result *reconcile.Result) {
	if !w.policy.Required() && !cluster.requiresAdherence() {
		w.policy.profile.Store(nil)
		return
	}
	name, profile := cluster.resolveProfile()
	policy, err := profile.buildPolicy(w.policy.explicit, key)
	if err == nil {
		w.policy.profile.Store(&activeProfile{name, policy})
		return
	}
	// The last usable profile stays. If there is none, TLS 1.3 alone complies with this one, and every API server
	// supports it.
	policy.minVersion = tls.VersionTLS13
	w.policy.profile.CompareAndSwap(nil, &activeProfile{name, policy})
	result.AddProblem(newProfileProblem("its TLS profile " + err.Error()))
}

func newProfileProblem(message string) reconcile.Problem {
	return reconcile.Problem{Reason: reconcile.InvalidTLSProfile, Object: Object.String(), Message: message}
}
