package check

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/hookcert/hookcert/bootstrap"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// configOf returns the settings of w's container behind the Service. It is nil if that container is not known or is another operator's.
func (c *checker) configOf(w *model.Workload) *model.Config {
	listener, err := c.in.Listener(c.in.Ports()[0], &w.Pod.Spec)
	container := model.Container(&w.Pod.Spec, listener.Container)
	if err != nil || listener.Container == "" {
		c.result.omit("the container of "+w.Ref.String(), "no container declares the port that the Service leads to")
		return nil
	}
	if !c.live() {
		return model.ReadConfig(&w.Pod, container, c.in.Ref.Namespace)
	}
	// The newest pod has the settings that the workload has now.
	var newest *corev1.Pod
	config := &model.Config{Container: container}
	for _, e := range c.in.Endpoints {
		i := slices.IndexFunc(c.in.Pods, func(pod *corev1.Pod) bool { return pod.Name == e.Pod.Name && w.Runs(pod) })
		switch {
		case i < 0:
		case c.isAnotherOperators(e), e.Description == nil && e.Pair != nil && e.Pair.Leaf().VerifyHostname(c.in.Host()) != nil:
			return nil
		case e.Description != nil && (newest == nil || !c.in.Pods[i].CreationTimestamp.Before(&newest.CreationTimestamp)):
			newest, config = c.in.Pods[i], model.DescribedConfig(container, e.Description)
		}
	}
	return config
}

// checkWorkload checks the container behind the Service, and what it tells hookcert.
func (c *checker) checkWorkload(w *model.Workload) {
	config := c.configOf(w)
	if config == nil {
		return
	}
	if config.Container.ReadinessProbe == nil {
		c.find(errorIf(config.Enabled()), "NoReadinessProbe", w.Ref, c.addReadinessProbe(w, config),
			"container %s has no readiness probe, so a new pod gets calls before it can answer them", config.Container.Name)
	}
	if fault := config.ProbeFault(); fault != "" {
		c.find(Warning, "UnfitProbe", w.Ref, c.edit(w.Ref), "container %s %s", config.Container.Name, fault)
	}
	if gap := w.RolloutGap(); gap != "" {
		c.find(Warning, "RolloutGap", w.Ref, c.edit(w.Ref), "%s", gap)
	}
	if config.Err != nil {
		c.find(Error, "InvalidOptions", w.Ref, c.edit(w.Ref), "%v", config.Err)
	}
	if len(config.Hidden) > 0 {
		c.result.omit("hookcert's options in "+w.Ref.String(), "--"+config.Hidden[0]+" comes from another object")
	}
	if !config.Enabled() {
		return
	}
	c.hookcert = config
	grace := int64(corev1.DefaultTerminationGracePeriodSeconds)
	if seconds := w.Pod.Spec.TerminationGracePeriodSeconds; seconds != nil {
		grace = *seconds
	}
	if needed := config.NeededGracePeriod(); grace < needed {
		killedWhileDraining := float64(grace) <= config.Drain().Seconds()
		c.find(errorIf(killedWhileDraining), "ShortGracePeriod", w.Ref, c.patchPod(w, corev1.PodSpec{TerminationGracePeriodSeconds: &needed}),
			"gives a pod %s to stop, and the server needs %d to drain, so calls can fail in a rollout", count(int(grace), "second"), needed)
	}
	verified := slices.ContainsFunc(c.in.Targets, func(t *model.Target) bool { return !t.SkipVerify })
	optionsKnown := config.Err == nil && len(config.Hidden) == 0
	// With a pair that auto finds, whoever mounted it may keep the bundles too.
	if optionsKnown && !config.FoundMount && verified {
		c.checkOptions(w, config)
	}
}

// findSetupFault records a fault that keeps hookcert from filling a bundle.
func (c *checker) findSetupFault(code string, object resource.Ref, fix, format string, args ...any) {
	c.setupFix = cmp.Or(c.setupFix, fix)
	c.find(Error, code, object, fix, format, args...)
}

func (c *checker) checkOptions(w *model.Workload, config *model.Config) {
	options := model.WithoutRegistration(config.Certs)
	if options.Service == "" {
		options.Service = c.in.Ref.Name
		c.result.omit("the Service's name in "+w.Ref.String(), "no argument or variable gives it, so it is taken to be set in the operator's code")
	}
	if _, err := model.NeededRules(options, nil); err != nil {
		c.findSetupFault("InvalidOptions", w.Ref, c.edit(w.Ref), "%v", err)
		return
	}
	hosts := model.Hosts(options)
	if !slices.Contains(hosts, c.in.Host()) {
		options = c.reportWrongService(w, config, options)
		hosts = append(hosts, c.in.Host())
	}
	c.checkInjectors(config)
	// An operator that registers its own webhooks has those as its default targets.
	registers := len(options.Targets) == 0 && slices.ContainsFunc(c.in.Targets, func(t *model.Target) bool { return t.Declaration != "" })
	if registers {
		c.result.omit("the list of targets, and its RBAC rules", "the operator registers its webhooks in its code")
	} else {
		options.Targets = c.checkTargetNames(w, config, hosts)
	}
	// The rules that matter are those for the names as they should be.
	var callers []resource.Ref
	for _, t := range c.in.Targets {
		if t.IsManaged() {
			callers = append(callers, t.Ref)
		}
	}
	needed, err := model.NeededRules(options, callers)
	if err != nil {
		c.result.omit("the RBAC rules of "+w.Ref.String(), err.Error())
		return
	}
	if registers {
		needed.Cluster = nil
	}
	c.checkRBAC(w, config, options.Namespace, needed)
}

// reportWrongService reports that hookcert's certificate lacks the name that is called, and returns the options as the fix leaves them.
func (c *checker) reportWrongService(w *model.Workload, config *model.Config, options bootstrap.Options) bootstrap.Options {
	named := resource.Services.Named(options.Namespace, options.Service)
	var flag, value string
	switch {
	case slices.ContainsFunc(c.Objects.Installations(), func(other *model.Installation) bool {
		return other.Ref == named && other.Selects(w.Ref.Namespace, w.Pod.Labels)
	}):
		flag, value = "webhook-cert-extra-names", strings.Join(append(slices.Clone(options.ExtraNames), c.in.Host()), ",")
	case options.Namespace != c.in.Ref.Namespace:
		flag, value = "webhook-cert-namespace", c.in.Ref.Namespace
		options.Namespace = value
	default:
		flag, value = "webhook-cert-service", c.in.Ref.Name
		options.Service = value
	}
	c.findSetupFault("WrongService", w.Ref, c.setFlag(w, config, flag, value), "has hookcert serve %s, but the targets call it through %s", named, c.in.Ref)
	return options
}

func (c *checker) checkInjectors(config *model.Config) {
	// Another manager may well inject the root of a pair that hookcert only follows.
	if !config.Signs() {
		return
	}
	for _, t := range c.in.Targets {
		if t.ExternalInjector != "" {
			c.findSetupFault("LeftoverInjector", t.Ref, c.removeInjectorAnnotations(t), "has an annotation or label that leaves its caBundle to %s, so hookcert leaves it without its root", t.ExternalInjector)
		}
	}
}

// checkTargetNames compares --webhook-cert-targets with the objects that call the server, and returns what it should be.
func (c *checker) checkTargetNames(w *model.Workload, config *model.Config, hosts []string) []string {
	items := model.TargetItems(config.Certs)
	if slices.Equal(items, []string{"none"}) {
		return items
	}
	var right, wrong, leftOut []resource.Ref
	for _, item := range items {
		ref, _ := target.ParseName(item)
		object := c.Objects.Target(ref)
		// Manifests may leave a CRD to another chart.
		cannotTell := ref.Name == "" || ref.Type == resource.ConfigMaps || c.Objects.WhyUnread("", ref.Type) != nil || object == nil && !c.live() && ref.Type == target.CRD
		callsServer := object != nil && slices.ContainsFunc(object.ClientConfigs, func(call target.ClientConfigRef) bool { return slices.Contains(hosts, target.Host(call.Config)) })
		if cannotTell || callsServer {
			right = append(right, ref)
		} else {
			wrong = append(wrong, ref)
		}
	}
	for _, t := range c.in.Targets {
		listed := slices.ContainsFunc(right, func(ref resource.Ref) bool { return ref.Covers(t.Ref) })
		// A registered target needs no name in the list, and another manager cannot inject a root that only hookcert has.
		needsListing := t.Declaration == "" && !t.SkipVerify && (t.ExternalInjector == "" || config.Signs())
		if needsListing && !listed {
			leftOut = append(leftOut, t.Ref)
		}
	}

	var names []string
	for _, ref := range slices.Concat(right, leftOut) {
		names = append(names, target.Name(ref))
	}
	if len(names) == 0 {
		names = []string{"none"}
	}
	fix := c.setFlag(w, config, "webhook-cert-targets", strings.Join(names, ","))
	for _, ref := range wrong {
		what := "does not exist"
		if c.Objects.Target(ref) != nil {
			what = "does not call this server"
		} else if !c.live() {
			what = "is not in the manifests"
		}
		c.findSetupFault("WrongTarget", w.Ref, fix, "has %s in --webhook-cert-targets, which %s", target.Name(ref), what)
	}
	for _, ref := range leftOut {
		c.findSetupFault("TargetLeftOut", ref, fix, "calls the Service but is not in --webhook-cert-targets of %s, so it gets no new root", w.Ref)
	}
	return names
}

func (c *checker) checkRBAC(w *model.Workload, config *model.Config, namespace string, needed bootstrap.Rules) {
	missing, uncertain := c.Objects.MissingRules(w, namespace, needed)
	if config.Source() == bootstrap.SourceFiles {
		uncertain = cmp.Or(uncertain, errors.New("a mounted pair needs them only if it has a ca.crt"))
	}
	var lacks []string
	severity := Warning // without Events, everything else works
	for _, rule := range slices.Concat(byResource(missing.Cluster), byResource(missing.Namespaced)) {
		lacks = append(lacks, strings.TrimSpace(strings.Join(rule.Verbs, ", ")+" "+rule.Resources[0]+" "+strings.Join(rule.ResourceNames, ", ")))
		if rule.Resources[0] != resource.Events.Plural {
			severity = Error
		}
	}
	switch {
	case len(lacks) == 0:
	case uncertain != nil:
		c.result.omit("the RBAC rules of "+w.Ref.String(), uncertain.Error())
	default:
		fix := c.grant(w, namespace, missing)
		if severity == Error {
			c.setupFix = cmp.Or(c.setupFix, fix)
		}
		cause := fmt.Sprintf("its ServiceAccount %s may not %s", w.ServiceAccount(), strings.Join(lacks, "; nor "))
		if c.live() {
			cause += ". If your manifests grant that, apply them again instead of the fix"
		}
		c.find(severity, "MissingRBAC", w.Ref, fix, "%s", cause)
	}
}

// byResource joins rules that each have one resource into one rule for each resource.
func byResource(rules []rbacv1.PolicyRule) (joined []rbacv1.PolicyRule) {
	for _, rule := range rules {
		i := slices.IndexFunc(joined, func(r rbacv1.PolicyRule) bool {
			return r.Resources[0] == rule.Resources[0] && (len(r.ResourceNames) == 0) == (len(rule.ResourceNames) == 0)
		})
		if i < 0 {
			joined = append(joined, *rule.DeepCopy())
			continue
		}
		union := func(a, b []string) []string { return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b)))) }
		joined[i].Verbs, joined[i].ResourceNames = union(joined[i].Verbs, rule.Verbs), union(joined[i].ResourceNames, rule.ResourceNames)
	}
	return joined
}
