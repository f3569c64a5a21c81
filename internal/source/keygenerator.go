package source

import (
	"context"
	"crypto"
	"fmt"
	"time"

	"github.com/hookcert/hookcert/internal/kube"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/resource"
)

// KeyFunc generates a private key. It may block.
type KeyFunc func(context.Context) (crypto.Signer, error)

// KeyGenerator generates private keys in tasks, because a large RSA key would block the loop for many seconds.
type KeyGenerator struct {
	// secret is the subject of the generator's problems.
	secret  resource.Ref
	newKey  KeyFunc
	retrier *reconcile.Retrier
	timeout time.Duration

	keys []crypto.Signer
	// pendingSince is the monotonic time since which keys have been missing, or zero.
	pendingSince time.Time
}

// NewKeyGenerator returns a generator of keys for secret.
func NewKeyGenerator(client kube.Client, secret resource.Ref, newKey KeyFunc) *KeyGenerator {
	return &KeyGenerator{
		secret:  secret,
		newKey:  newKey,
		retrier: client.NewRetrier(),
		timeout: client.Timing.ProblemDelay(),
	}
}

// Reconcile reports whether count keys are available, and generates the missing ones. It discards
// any keys beyond count, so that a key from before a leak is not used after it.
func (g *KeyGenerator) Reconcile(count int, result *reconcile.Result) bool {
	if len(g.keys) >= count {
		g.keys = g.keys[:count:count]
		g.pendingSince = time.Time{}
		return true
	}
	if g.pendingSince.IsZero() {
		g.pendingSince = result.Monotonic
	}
	if g.retrier.CanStart(result) {
		g.retrier.Start(func(ctx context.Context) (func(), error) {
			key, err := g.newKey(ctx)
			if err != nil {
				return nil, err
			}
			return func() { g.keys = append(g.keys, key) }, nil
		})
	}
	problem := reconcile.Problem{Reason: reconcile.IssueFailed, Object: g.secret.String()}
	switch {
	case g.retrier.Err() != nil:
		problem.Message = fmt.Sprintf("generate a private key: %v", g.retrier.Err())
		problem.Attempts = g.retrier.FailureCount()
		result.AddProblem(problem)
	case result.HasTimedOut(g.pendingSince, g.timeout):
		problem.Message = fmt.Sprintf("generating a private key takes longer than %s; "+
			"give the pod more CPU, or choose a faster --webhook-cert-key-algorithm", g.timeout)
		result.AddProblem(problem)
	}
	return false
}

// Keys returns the available keys.
func (g *KeyGenerator) Keys() []crypto.Signer { return g.keys }

// Discard drops the available keys, so that no other certificate gets them.
func (g *KeyGenerator) Discard() { g.keys = nil }
