package inject

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/webhook"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
	"github.com/hookcert/hookcert/internal/tlspolicy"
	"github.com/hookcert/hookcert/webhookserver"
)

// configure edits each server's container and pod.
func (in *injector) configure(servers []*server) {
	written := map[resource.Ref]*server{}
	for _, s := range servers {
		if !s.config.Enabled() {
			in.set(s, bootstrapFlag, "true")
			in.notef("%s needs an image that is built with hookcert, and with no other code that makes certificates or writes a caBundle", s)
		}
		in.applyChoices(s)
		in.setNames(s)
		in.setTargets(s)
		in.replaceCertificate(s, servers)
		in.replaceMetricsCertificate(s)
		in.raiseGracePeriod(s)
		in.validate(s)
		if s.config.Container.ReadinessProbe == nil {
			in.notef("%s has no readiness probe, so it gets calls before its certificate is trusted; add one that reaches the server's StartedChecker", s)
		}
		if fault := s.config.ProbeFault(); fault != "" {
			in.notef("%s %s", s, fault)
		}
		if gap := s.workload.RolloutGap(); gap != "" {
			in.notef("%s %s", s.workload.Ref, gap)
		}
		if len(s.ports) > 1 {
			in.notef("%s is called on the ports %v; each server besides the webhook server must take its certificate from GetCertificate", s, s.ports)
		}
		for _, secret := range s.writtenSecrets() {
			if other := written[secret]; other != nil {
				in.failf("%s and %s would both keep their certificate in %s; name a Secret for each in the container's env, not by a flag", other, s, secret)
			}
			written[secret] = s
		}
	}
}

// applyChoices sets the user's flags, and unsets what a newly chosen source would refuse.
func (in *injector) applyChoices(s *server) {
	for _, name := range slices.Sorted(maps.Keys(in.Flags)) {
		// configure has turned hookcert on, and setNames adds to the extra names before it sets them.
		setElsewhere := name == bootstrapFlag || name == extraNamesFlag
		if !setElsewhere || slices.Contains(s.config.Hidden, name) {
			in.set(s, name, in.Flags[name])
		}
	}
	if !in.chosen(sourceFlag) {
		return
	}
	source := s.config.Certs.Source
	if source != bootstrap.SourceCertManager && !in.chosen(issuerFlag) {
		in.set(s, issuerFlag, "")
	}
	if (source == bootstrap.SourceSelfSigned || source == bootstrap.SourceFiles) && !in.chosen(sourceSecretFlag) {
		in.set(s, sourceSecretFlag, "")
	}
}

// setNames names one of the Services as the Service, and the others as extra names.
func (in *injector) setNames(s *server) {
	main := slices.IndexFunc(s.services, func(service *model.Installation) bool { return service.Ref.Name == s.config.Certs.Service })
	if main < 0 && in.Flags[serviceFlag] != "" {
		in.failf("--%s=%s is not a Service through which a target calls %s; leave it out, or pass %s", serviceFlag, in.Flags[serviceFlag], s, s.services[0].Ref.Name)
	}
	if main < 0 {
		// Prefer the Service of a webhook to that of an APIService.
		main = max(0, slices.IndexFunc(s.services, func(service *model.Installation) bool {
			return slices.ContainsFunc(service.Targets, func(t *model.Target) bool { return t.Ref.Type != target.APIService })
		}))
	}
	in.set(s, serviceFlag, s.services[main].Ref.Name)

	if chosen := in.Flags[namespaceFlag]; chosen != "" && chosen != s.namespace() {
		in.failf("--%s=%s is not the namespace of %s; leave it out", namespaceFlag, chosen, s.services[main].Ref)
	}
	namespaceUnknown := slices.ContainsFunc(s.config.Container.Env, func(v corev1.EnvVar) bool {
		return v.Name == "POD_NAMESPACE" && v.ValueFrom != nil && (v.ValueFrom.FieldRef == nil || v.ValueFrom.FieldRef.FieldPath != "metadata.namespace")
	})
	if namespaceUnknown || s.config.Certs.Namespace != s.namespace() {
		in.set(s, namespaceFlag, s.namespace())
	}

	names := slices.Clone(s.config.Certs.ExtraNames)
	if in.chosen(extraNamesFlag) {
		var chosen webhookserver.Options
		if err := model.NewFlags(&chosen).Set(extraNamesFlag, in.Flags[extraNamesFlag]); err != nil {
			in.failf("--%s: %w", extraNamesFlag, err)
			return
		}
		names = chosen.Certs.ExtraNames
	}
	for i, service := range s.services {
		if i != main {
			names = appendNew(names, service.Host())
		}
	}
	if !slices.Equal(names, s.config.Certs.ExtraNames) {
		in.set(s, extraNamesFlag, strings.Join(names, ","))
	}
}

// hosts returns the names in the server's certificate.
func (s *server) hosts() []string { return model.Hosts(s.config.Certs) }

// ownSecret is the Secret in which hookcert keeps a self-signed certificate.
func (s *server) ownSecret() resource.Ref {
	return resource.Secrets.Named(s.namespace(), cmp.Or(s.config.Certs.Secret, s.config.Certs.Service+"-cert"))
}

func (s *server) sourceSecret() resource.Ref {
	return resource.Secrets.Named(s.namespace(), s.config.Certs.SourceSecret)
}

// mayWriteOwnSecret reports whether the server may come to sign for itself.
func (s *server) mayWriteOwnSecret() bool {
	certs := s.config.Certs
	return certs.Fallback || slices.Contains([]string{"", bootstrap.SourceAuto, bootstrap.SourceSelfSigned}, certs.Source)
}

// writtenSecrets are those that the server fills, or has filled, with a certificate for its own names.
func (s *server) writtenSecrets() (secrets []resource.Ref) {
	if s.mayWriteOwnSecret() {
		secrets = append(secrets, s.ownSecret())
	}
	if source := s.config.Source(); source == bootstrap.SourceCertManager || source == bootstrap.SourceServiceCA {
		secrets = appendNew(secrets, s.sourceSecret())
	}
	return secrets
}

// validate has the library judge the settings, and say what permissions they need.
func (in *injector) validate(s *server) {
	options := s.config.Options
	// With a flag that the user has just chosen, the library refuses it, since inject sees nothing to register.
	registers := options.Certs.Owner != "" || options.Certs.RegisterPolicy == bootstrap.RegisterEnforce
	if registers && !in.chosen(ownerFlag) && !in.chosen(policyFlag) {
		options.Certs = model.WithoutRegistration(options.Certs)
		in.notef("%s registers webhooks from its code; inject cannot see those, and adds no RBAC for them", s)
	}
	var certsErr error
	var callers []resource.Ref
	for _, t := range s.targets {
		callers = append(callers, t.Ref)
	}
	s.rules, certsErr = model.NeededRules(options.Certs, callers)
	if options.TLSProfile != tlspolicy.None {
		s.rules.Cluster = append(s.rules.Cluster, tlspolicy.Object.Rule("list", "watch"))
	}
	// With no certificate to manage, New only checks the server's options.
	options.Certs = bootstrap.Options{}
	_, serverErr := webhookserver.New(&rest.Config{}, webhook.Options{}, options)
	if err := cmp.Or(s.config.Err, certsErr, serverErr); err != nil {
		in.failf("%s would not start: %w", s, err)
	}
}
