package roots

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"time"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
)

// Rotate replaces the self-signed CA, and waits until every pod serves under the new one.
func (c *Command) Rotate(ctx context.Context) error {
	s, err := c.readBeforeWrite(ctx)
	if err != nil {
		return err
	}
	secret, err := s.ownSecret()
	if err != nil {
		return err
	}
	_, err = c.replaceCA(ctx, s, secret, resource.RotateAnnotation, resource.LastRotateAnnotation)
	return err
}

func (s *state) isSelfSigned() bool {
	return slices.ContainsFunc(s.pods, func(e *model.Endpoint) bool { return e.Description.ManagesSecret })
}

// ownSecret returns the Secret in which all of the pods keep their CA.
func (s *state) ownSecret() (resource.Ref, error) {
	if !s.isSelfSigned() {
		return resource.Ref{}, fmt.Errorf("the certificate of %s is not self-signed by hookcert; replace its CA at its issuer, and then run kubectl hookcert prune", s.Ref)
	}
	first := s.pods[0]
	for _, e := range s.pods {
		if !e.Description.ManagesSecret || e.Description.Secret != first.Description.Secret {
			return resource.Ref{}, fmt.Errorf("the pods of %s do not all keep their CA in one Secret, pod %s for one; wait until the rollout has ended", s.Ref, e.Name)
		}
	}
	return resource.Secrets.Named(first.Description.Namespace, first.Description.Secret), nil
}

// replaceCA asks for a new CA by the annotation request, whose value a pod copies to the annotation done.
// It waits until every pod serves under the new CA, and returns the Secret's annotations.
func (c *Command) replaceCA(ctx context.Context, before *state, secret resource.Ref, request, done string) (map[string]string, error) {
	annotations, err := c.Client.Annotations(ctx, secret)
	if err != nil {
		return nil, err
	}
	if c.DryRun {
		c.result("Would replace the CA in %s.", secret)
		return nil, nil
	}
	if err := c.annotate(ctx, secret, "", request, time.Now().UTC().Format(time.RFC3339)+"-"+rand.Text()[:6]); err != nil {
		return nil, err
	}
	c.progress("Asked for a new CA in %s.", secret)

	doneBefore, oldIssuers := annotations[done], map[string]bool{}
	for _, e := range before.pods {
		oldIssuers[issuer(e)] = true
	}
	err = c.until(ctx, func(s *state) (string, error) {
		if annotations, err = c.Client.Annotations(ctx, secret); err != nil {
			return "", err
		}
		// Somebody else's later request does as well as ours.
		if annotations[done] == doneBefore || annotations[done] != annotations[request] {
			return "a replica to make the CA", nil
		}
		for _, e := range s.pods {
			if oldIssuers[issuer(e)] || issuer(e) != issuer(s.pods[0]) {
				return "pod " + e.Name + " to serve under the new CA", nil
			}
		}
		c.result("The pods of %s serve under the new CA %q.", s.Ref, s.pods[0].Pair.Leaf().Issuer.CommonName)
		return "", nil
	})
	return annotations, err
}

func issuer(e *model.Endpoint) string { return string(e.Pair.Leaf().RawIssuer) }
