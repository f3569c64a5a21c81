package roots

import (
	"context"
	"crypto/x509"
	"fmt"
	"slices"

	"k8s.io/client-go/util/retry"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/target"
)

// Prune marks the roots that no pod needs as unused, and waits until the pods have removed them.
func (c *Command) Prune(ctx context.Context) error {
	s, err := c.readBeforeWrite(ctx)
	if err != nil {
		return err
	}
	roots := s.Roots(s.Now())
	unneeded := certificates(roots, func(root *model.Root) bool { return len(root.NeededBy) == 0 })
	if err := s.checkCanRemove(unneeded); err != nil {
		return err
	}
	if err := c.printFates(roots, nil); err != nil || c.DryRun {
		return err
	}
	if err := c.mark(ctx, s, unneeded); err != nil {
		return err
	}
	err = c.until(ctx, func(s *state) (string, error) {
		for _, t := range s.Targets {
			switch held := heldBy(t, unneeded); {
			case len(held) == 0:
			case t.Unused.Has(held[0]):
				return "the pods to remove " + pki.Describe(held[0]), nil
			default:
				return "", fmt.Errorf("%s keeps %s, because a pod has struck its mark or something has rewritten the object", t.Ref, pki.Describe(held[0]))
			}
		}
		return "", s.unlisted
	})
	if err == nil {
		c.result("The bundles hold no root but what the pods need.")
	}
	return err
}

// mark has roots leave each target that holds them, as soon as the pods have had time to object.
func (c *Command) mark(ctx context.Context, s *state, roots []*x509.Certificate) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		if c.asked {
			if s, err = c.read(ctx); err != nil {
				return err
			}
		}
		for _, t := range s.Targets {
			if held := heldBy(t, roots); len(held) > 0 {
				marks := t.Unused.Union(pki.NewKeyTimes(held, s.Now().Add(s.timing().ShortRemovalGracePeriod())))
				if err := c.annotate(ctx, t.Ref, t.ResourceVersion, target.UnusedRootsAnnotation, marks.String()); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

// checkCanRemove refuses if roots would stay somewhere, or if a pod would be rejected without them.
func (s *state) checkCanRemove(roots []*x509.Certificate) error {
	if s.unlisted != nil {
		return fmt.Errorf("cannot find every target: %w", s.unlisted)
	}
	for _, t := range s.Targets {
		if len(heldBy(t, roots)) == 0 {
			continue
		}
		if err := s.checkKept(t); err != nil {
			return err
		}
		if pod := s.findRejectedPod(t, roots); pod != nil {
			return fmt.Errorf("%s would then reject pod %s; wait until the pod's own root is in it, or run kubectl hookcert check", t.Ref, pod.Name)
		}
	}
	return nil
}

// heldBy returns those of roots that are in t's bundles.
func heldBy(t *model.Target, roots []*x509.Certificate) []*x509.Certificate {
	return pki.Filter(model.BundleRoots(t), func(root *x509.Certificate) bool { return pki.Contains(roots, root) })
}

func certificates(roots []*model.Root, wanted func(*model.Root) bool) (certs []*x509.Certificate) {
	for _, root := range roots {
		if wanted(root) {
			certs = append(certs, root.Certificate)
		}
	}
	return certs
}

// printFates says what happens to each root.
func (c *Command) printFates(roots []*model.Root, barred []*x509.Certificate) error {
	return c.printRoots(roots, "FATE", func(root *model.Root) string {
		switch {
		case slices.ContainsFunc(barred, root.Equal):
			return "removed and barred"
		case len(root.NeededBy) == 0:
			return "removed"
		}
		return "kept"
	})
}
