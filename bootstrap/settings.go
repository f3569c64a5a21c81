package bootstrap

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/controller"
	"github.com/hookcert/hookcert/internal/envflag"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/registration"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/source"
	"github.com/hookcert/hookcert/internal/source/selfsigned"
	"github.com/hookcert/hookcert/internal/target"
)

// minLifetime leaves a whole second for renewal, because X.509 times have a resolution of one second.
const minLifetime = 3 * time.Second

var (
	sources = []string{
		SourceAuto, SourceSelfSigned, SourceCA, SourceFiles, SourceSecret, SourceCertManager, SourceServiceCA,
	}
	// secretSources are those that require Options.SourceSecret.
	secretSources = []string{SourceCA, SourceSecret, SourceCertManager, SourceServiceCA}
)

// settings adds the methods that parse Options.
type settings controller.Settings

// withOverrides returns o with the flags and environment variables applied over the fields that were set after
// BindFlags, and with the objects of RegisterManifest in Register.
func (o Options) withOverrides() (Options, error) {
	o.applyOverrides()
	if err := o.flags.Err(); err != nil || o.RegisterManifest == "" {
		return o, err
	}
	var err error
	if o.Register, err = ParseManifest([]byte(o.RegisterManifest)); err != nil {
		return o, newOptionError("register", "%w", err)
	}
	return o, nil
}

// parse validates o, and reports every invalid option at once. underOLM indicates that OLM v0 runs the program.
func (o Options) parse(underOLM bool) (*controller.Settings, error) {
	s := &settings{
		Source:   cmp.Or(o.Source, SourceAuto),
		Fallback: o.Fallback,
		Timing:   config.Timing{Settle: cmp.Or(o.Settle, config.DefaultSettle)},
	}
	// A server outside the cluster has no Service. These names then only locate its Secret and Events.
	if o.URL != "" {
		o.Service = cmp.Or(o.Service, registration.PlaceholderService)
		o.Namespace = cmp.Or(o.Namespace, metav1.NamespaceDefault)
	}
	if err := errors.Join(s.setNames(o), s.setURL(o)); err != nil {
		return nil, err
	}
	return (*controller.Settings)(s), errors.Join(
		s.setProfile(o),
		s.setSource(o),
		s.setSecretMetadata(o),
		s.setDirs(o),
		s.setTargets(o),
		s.setRegistration(o, underOLM),
	)
}

func newOptionError(flag, format string, args ...any) error {
	return fmt.Errorf("%s: %w", envflag.Label(flagPrefix+flag), fmt.Errorf(format, args...))
}

func (s *settings) setSecretMetadata(o Options) error {
	s.SecretMetadata = resource.Metadata{
		Labels:      maps.Clone(o.SecretLabels),
		Annotations: maps.Clone(o.SecretAnnotations),
	}
	var errs []error
	if err := selfsigned.CheckMetadata(resource.Metadata{Labels: o.SecretLabels}); err != nil {
		errs = append(errs, newOptionError("secret-labels", "%w", err))
	}
	if err := selfsigned.CheckMetadata(resource.Metadata{Annotations: o.SecretAnnotations}); err != nil {
		errs = append(errs, newOptionError("secret-annotations", "%w", err))
	}
	return errors.Join(errs...)
}

func (s *settings) setProfile(o Options) error {
	var errs []error
	s.Profile.Lifetime = cmp.Or(o.Lifetime, config.DefaultLifetime)
	s.Profile.CALifetime = cmp.Or(o.CALifetime, config.DefaultCALifetime)
	if s.Profile.Lifetime < minLifetime {
		errs = append(errs, newOptionError("lifetime",
			"invalid value %s: must be at least %s", o.Lifetime, minLifetime))
	}
	if s.Profile.CALifetime < minLifetime {
		errs = append(errs, newOptionError("ca-lifetime",
			"invalid value %s: must be at least %s", o.CALifetime, minLifetime))
	}
	if s.Timing.Settle < 0 {
		errs = append(errs, newOptionError("settle", "invalid value %s: must be a positive duration", o.Settle))
	}
	i := slices.IndexFunc(pki.Algorithms, func(a pki.Algorithm) bool {
		return o.KeyAlgorithm == "" || o.KeyAlgorithm == a.String()
	})
	if i < 0 {
		errs = append(errs, newOptionError("key-algorithm",
			"invalid value %q: must be one of %v", o.KeyAlgorithm, pki.Algorithms))
	}
	s.Profile.Algorithm = pki.Algorithms[max(i, 0)]
	// An issuer may reject hookcert's default algorithm, as a Vault role with default settings does.
	s.IssuerChoosesAlgorithm = o.Source == SourceCertManager && o.KeyAlgorithm == ""
	s.Timing.Lifetime = s.Profile.Lifetime
	return errors.Join(errs...)
}

// setSource also rejects the options of another source: an admin who sets an
// issuer and omits the source must not get a self-signed certificate.
func (s *settings) setSource(o Options) error {
	if !slices.Contains(sources, s.Source) {
		return newOptionError("source", "invalid value %q: must be one of %v", o.Source, sources)
	}
	var errs []error
	switch {
	case slices.Contains(secretSources, s.Source), s.Source == SourceAuto && o.SourceSecret != "":
		errs = append(errs, validateName("source-secret",
			o.SourceSecret, "the name of the Secret that the source "+s.Source+" reads",
			validation.IsDNS1123Subdomain))
		if (s.Fallback || s.Source == SourceAuto) && s.SourceSecret == s.Secret {
			errs = append(errs, newOptionError("source-secret",
				"%q is also the Secret for a self-signed certificate; one of them must have another name",
				o.SourceSecret))
		}
	case o.SourceSecret != "":
		errs = append(errs, newOptionError("source-secret",
			"the source %s reads no Secret; --%ssource must be auto or one of %v",
			s.Source, flagPrefix, secretSources))
	}
	switch {
	case s.Source == SourceCertManager:
		var err error
		if s.Issuer, err = config.ParseIssuer(o.Issuer); err != nil {
			errs = append(errs, newOptionError("issuer", "%w", err))
		}
		if s.Profile.Lifetime < source.MinCertManagerLifetime {
			errs = append(errs, newOptionError("lifetime",
				"invalid value %s: must be at least %s for cert-manager", o.Lifetime, source.MinCertManagerLifetime))
		}
	case o.Issuer != "":
		errs = append(errs, newOptionError("issuer",
			"the source %s has no issuer; this flag requires --%ssource=%s",
			s.Source, flagPrefix, SourceCertManager))
	case s.Source == SourceServiceCA && s.URL != "":
		errs = append(errs, newOptionError("url",
			"Service CA issues only for a Service; unset this flag, or use another source"))
	case s.Source == SourceServiceCA:
		errs = append(errs, validateServiceCALeafSpec(s.Profile.LeafSpec))
	}
	return errors.Join(errs...)
}

// validateServiceCALeafSpec rejects the names and usages that Service CA never issues.
func validateServiceCALeafSpec(leafSpec pki.LeafSpec) error {
	if leafSpec.ClientAuth {
		return newOptionError("client-auth",
			"Service CA issues no client certificates; unset this flag, or use another source")
	}
	for _, name := range leafSpec.Names[1:] {
		// A headless Service also gets a wildcard for its pods, so a name may have labels on either side.
		if !strings.Contains("."+name+".", "."+leafSpec.Names[0]+".") {
			return newOptionError("extra-names",
				"invalid value %q: must contain %s, because Service CA issues for one Service only",
				name, leafSpec.Names[0])
		}
	}
	return nil
}

func (s *settings) setDirs(o Options) error {
	defaults := config.DefaultMount()
	s.Mount = config.Mount{
		Dir:      filepath.Clean(cmp.Or(o.CertDir, defaults.Dir)),
		CertName: cmp.Or(o.CertName, defaults.CertName),
		KeyName:  cmp.Or(o.KeyName, defaults.KeyName),
	}
	if o.ExportDir != "" {
		s.ExportDir = filepath.Clean(o.ExportDir)
	}
	if s.Source == SourceFiles && s.ExportDir == s.Mount.Dir {
		return newOptionError("export-dir",
			"%q is the directory that the source files reads; it must be a different directory", o.ExportDir)
	}
	return nil
}

func (s *settings) setTargets(o Options) error {
	items := o.Targets
	switch {
	case slices.Equal(items, []string{"none"}):
		return nil
	case len(items) == 0 && len(o.Register) == 0:
		items = []string{"validating", "mutating"}
	}
	for _, item := range items {
		ref, isKnownKind := target.ParseName(item)
		if ref.Type == resource.ConfigMaps {
			ref.Namespace = s.Service.Namespace
		}
		// An APIService for the core group has a name that ends in a dot.
		isValidName := len(validation.IsDNS1123Subdomain(strings.TrimSuffix(ref.Name, "."))) == 0
		requiresName := strings.Contains(item, "/") || ref.Namespace != ""
		if !isKnownKind || requiresName && !isValidName {
			return newOptionError("targets",
				"invalid value %q: must be none alone, or a list of validating, mutating, crd and apiservice, "+
					"each with an optional /name, and of configmap/name",
				item)
		}
		if !slices.Contains(s.Targets, ref) {
			s.Targets = append(s.Targets, ref)
		}
	}
	return nil
}

func (s *settings) setRegistration(o Options, underOLM bool) error {
	s.Registration.Enforce = o.RegisterPolicy == RegisterEnforce
	switch {
	case !s.Registration.Enforce && cmp.Or(o.RegisterPolicy, RegisterPreserve) != RegisterPreserve:
		return newOptionError("register-policy",
			"invalid value %q: must be %s or %s", o.RegisterPolicy, RegisterPreserve, RegisterEnforce)
	case s.Registration.Enforce && len(o.Register) == 0:
		return newOptionError("register-policy",
			"this operator registers no webhooks, so it has nothing to enforce; unset this flag")
	}
	for i, object := range o.Register {
		d, err := registration.NewDeclaration(object, s.Server(0), registration.Address{Service: o.Service, URL: s.URL})
		if err == nil && slices.Contains(s.Registration.Objects, d.Ref) {
			err = fmt.Errorf("%s is listed twice", d.Ref)
		}
		if err != nil {
			return fmt.Errorf("option Register[%d]: %w", i, err)
		}
		s.Declarations = append(s.Declarations, d)
		s.Registration.Objects = append(s.Registration.Objects, d.Ref)
		s.Registration.Ports = append(s.Registration.Ports, d.Ports()...)
	}
	return s.setOwner(o, underOLM)
}

// ownerNone is the owner of registered objects that must outlive the operator.
const ownerNone = "none"

func (s *settings) setOwner(o Options, underOLM bool) error {
	// A CRD never gets an owner, because its garbage collection would delete the users' objects.
	requiresOwner := slices.ContainsFunc(s.Declarations, func(d registration.Declaration) bool {
		return d.Ref.Type != target.CRD
	})
	if requiresOwner && underOLM {
		o.Owner = cmp.Or(o.Owner, "olm")
	}
	switch {
	case o.Owner != "" && len(o.Register) == 0:
		return newOptionError("owner", "this operator registers no webhooks for it to own; unset this flag")
	case o.Owner == "" && requiresOwner && s.URL == "":
		return newOptionError("owner",
			"required, because the webhooks that this operator registers would continue "+
				"to fail closed after its uninstall: "+
				"must be clusterrole/NAME of a ClusterRole that the uninstall deletes, olm under OLM v0, "+
				"or %s if they must outlive the operator", ownerNone)
	case o.Owner == "" || o.Owner == ownerNone:
		return nil
	}
	var err error
	if s.Registration.Owner, err = config.ParseOwner(o.Owner); err != nil {
		return newOptionError("owner", "%w", err)
	}
	return nil
}
