// Package roots lists the roots in an installation's bundles, and has its pods replace, revoke or
// remove them. A command only asks, by an annotation, and then watches until it sees the result.
// So one that is interrupted is still carried out, and this machine's clock decides nothing.
package roots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/cluster"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/text"
	"github.com/hookcert/hookcert/internal/config"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

const (
	pollInterval = 500 * time.Millisecond
	// podTimeout is how long a pod gets to answer.
	podTimeout = 10 * time.Second
)

// Command is one run of roots, rotate, revoke or prune.
type Command struct {
	Client *cluster.Client
	// Scope names one Service.
	Scope         cluster.Scope
	DryRun, Force bool
	// Root is the fingerprint that revoke was given, and Output the format of roots.
	Root, Output string
	// IssuersFile is the path of a PEM file with the issuers of the root to revoke. It may be empty.
	IssuersFile string
	// Out gets the results, and Progress everything else.
	Out, Progress io.Writer

	// waitingFor is the last thing that was waited for.
	waitingFor string
	// asked says that something has been written.
	asked bool
}

// state is an installation as it was read at one time.
type state struct {
	// Installation has every target that calls the pods, also by an extra name or a URL.
	*model.Installation
	// objects are all the targets in the cluster, and server selects the pods' among them.
	objects []*target.Object
	server  target.Server
	// pods are the replicas that serve a certificate and have described themselves, and silent are the others.
	pods, silent []*model.Endpoint
	// unlisted is why a kind of target could not be listed.
	unlisted error
}

// read reads the installation, and asks its pods.
func (c *Command) read(ctx context.Context) (*state, error) {
	objects, err := c.Client.Load(ctx, c.Scope)
	if err != nil {
		return nil, err
	}
	found, unlisted := c.Scope.Select(objects), objects.WhyUnread("", model.TargetTypes...)
	if len(found) == 0 {
		service := resource.Services.Named(c.Scope.Namespace, c.Scope.Service)
		return nil, errors.Join(fmt.Errorf("no webhook, conversion or APIService calls %s; kubectl hookcert check -A lists the Services that are called", service), unlisted)
	}
	if err := objects.WhyUnread(c.Scope.Namespace, resource.Services, model.EndpointSlices); err != nil {
		return nil, err
	}
	s := &state{Installation: found[0], objects: objects.Targets, unlisted: unlisted}
	c.Client.Ask(ctx, podTimeout, s.Installation)
	for _, e := range s.Replicas() {
		if e.Description != nil && e.Pair != nil {
			s.pods = append(s.pods, e)
		} else {
			s.silent = append(s.silent, e)
		}
	}
	s.server = s.buildServer()
	s.Targets = selectTargets(s.objects, s.server)
	s.unlisted = cmp.Or(s.unlisted, c.addConfigMaps(ctx, s))
	return s, ctx.Err()
}

// addConfigMaps adds to the targets the ConfigMaps in which the pods publish their roots.
func (c *Command) addConfigMaps(ctx context.Context, s *state) error {
	for _, e := range s.pods {
		for _, item := range e.Description.Targets {
			ref, _ := target.ParseName(item)
			ref.Namespace = e.Description.Namespace
			if ref.Type != resource.ConfigMaps || slices.ContainsFunc(s.Targets, func(t *model.Target) bool { return t.Ref == ref }) {
				continue
			}
			t, err := c.Client.ConfigMap(ctx, ref)
			if err != nil {
				return err
			}
			if t != nil {
				s.Targets = append(s.Targets, &model.Target{Target: t, Object: &target.Object{}})
			}
		}
	}
	return nil
}

// readBeforeWrite is read for a command that asks the pods for something. It refuses unless each pod has described itself.
func (c *Command) readBeforeWrite(ctx context.Context) (*state, error) {
	s, err := c.read(ctx)
	if err != nil {
		return nil, err
	}
	for _, e := range s.silent {
		why := fmt.Sprintf("pod %s does not describe itself: %v", e.Name, cmp.Or(e.Err, errNoDescription))
		if !c.Force {
			return nil, fmt.Errorf("%s; --force leaves it out, although its calls may then fail", why)
		}
		c.progress("Leaving it out because of --force: %s", why)
	}
	if len(s.pods) == 0 {
		return nil, fmt.Errorf("%s has no pod in which hookcert runs for it, so nothing would carry the request out", s.Ref)
	}
	return s, nil
}

var errNoDescription = errors.New("it has no hookcert or an older one, or its server lacks WithDescription")

// timing is that of the slowest pod.
func (s *state) timing() (timing config.Timing) {
	for _, e := range s.pods {
		timing.Settle = max(timing.Settle, e.Description.Settle)
	}
	return timing
}

// checkKept refuses a target whose bundle the pods do not keep.
func (s *state) checkKept(t *model.Target) error {
	keeps := func(e *model.Endpoint) bool {
		return slices.ContainsFunc(e.Description.Targets, func(item string) bool {
			ref, _ := target.ParseName(item)
			return ref.Covers(t.Ref)
		})
	}
	switch {
	case t.ExternalInjector != "":
		return fmt.Errorf("the caBundle of %s is left to %s, so hookcert cannot remove a root from it; see \"After a leaked key\" in docs/rotation.md", t.Ref, t.ExternalInjector)
	case !slices.ContainsFunc(s.pods, keeps):
		return fmt.Errorf("%s is not in the pods' --webhook-cert-targets, so they cannot remove a root from it; add %s", t.Ref, target.Name(t.Ref))
	}
	return nil
}

// annotate makes a command's write.
func (c *Command) annotate(ctx context.Context, ref resource.Ref, version, key, value string) error {
	c.asked = true // A write that fails may only have lost its reply.
	return c.Client.Annotate(ctx, ref, version, key, value)
}

// until reads the installation until pending has nothing left to wait for, and shows each new thing that it does wait for.
func (c *Command) until(ctx context.Context, pending func(*state) (waitingFor string, err error)) error {
	for {
		s, err := c.read(ctx)
		if err != nil {
			return fmt.Errorf("%w; %s", err, c.outcome())
		}
		var waitingFor string
		switch {
		case len(s.silent) > 0 && !c.Force:
			waitingFor = "pod " + s.silent[0].Name + " to describe itself"
		case len(s.pods) == 0:
			waitingFor = "a pod to run"
		default:
			if waitingFor, err = pending(s); err != nil || waitingFor == "" {
				return err
			}
		}
		if err := c.wait(ctx, waitingFor, pollInterval); err != nil {
			return err
		}
	}
}

func (c *Command) wait(ctx context.Context, what string, d time.Duration) error {
	if what != c.waitingFor {
		c.progress("Waiting for %s.", what)
	}
	c.waitingFor = what
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// TimedOut returns the error for a command whose time has run out.
func (c *Command) TimedOut() error {
	return fmt.Errorf("timed out waiting for %s; %s, and kubectl hookcert check may show the cause", cmp.Or(c.waitingFor, "the cluster"), c.outcome())
}

// outcome says what a command that stops now leaves behind.
func (c *Command) outcome() string {
	if c.asked {
		return "what has been asked for still stands"
	}
	return "nothing has been changed"
}

func (c *Command) result(format string, args ...any) {
	_, _ = fmt.Fprintln(c.Out, text.Printable(fmt.Sprintf(format, args...)))
}

func (c *Command) progress(format string, args ...any) {
	_, _ = fmt.Fprintln(c.Progress, text.Printable(fmt.Sprintf(format, args...)))
}
