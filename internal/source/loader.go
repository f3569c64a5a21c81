package source

import (
	"time"

	"github.com/hookcert/hookcert/internal/pki"
	"github.com/hookcert/hookcert/internal/reconcile"
	"github.com/hookcert/hookcert/internal/trust"
)

// externalLoader validates a key pair that another program renews, and retains the last valid one.
type externalLoader struct {
	// object names the Secret or directory in problems.
	object   string
	leafSpec pki.LeafSpec
	// allowInvalidRoots accepts a key pair without its roots if it does not verify against them, unless
	// the last valid key pair has roots. A mount that was not configured for hookcert may have
	// a ca.crt for another purpose, such as verifying clients.
	allowInvalidRoots bool
	// useChainAsRoot takes the last certificate of the chain as the root if there is no ca.crt.
	// It is for registered webhooks, whose caBundle no other program injects.
	useChainAsRoot bool

	// files were loaded last, with the error err.
	files     PEMFiles
	err       error
	lastValid *pki.KeyPair
	// ignoredRoots indicates that lastValid was loaded from files despite err.
	ignoredRoots bool
	// trusted is the last result of loadIfTrusted.
	trusted *pki.KeyPair
}

// reconcile returns the candidates for files. missingMessage is reported while files is empty.
func (l *externalLoader) reconcile(
	files PEMFiles, missingMessage string, targets trust.TargetSummary, result *reconcile.Result,
) Output {
	leafSpec := targets.WithoutUnreferencedService(l.leafSpec)
	// Invalid files are loaded again each time, because they can become valid with time alone.
	if !l.isValid(result.Now) || l.err != nil || !files.Equal(l.files) || leafSpec.Check(l.lastValid.Leaf()) != nil {
		l.load(files, leafSpec, result)
	}
	output := l.lastValidOutput()
	switch {
	case files.IsEmpty():
		result.AddProblem(newMissingProblem(l.object, missingMessage, l.lastValid != nil))
	case l.err != nil:
		if !l.ignoredRoots && l.loadIfTrusted(files, targets, result.Now) {
			output.Candidates = append(output.Candidates, &Candidate{KeyPair: l.trusted})
		}
		result.AddProblem(newInvalidProblem(l.object, l.err))
	}
	return output
}

func (l *externalLoader) lastValidOutput() Output {
	if l.lastValid == nil {
		return Output{}
	}
	return Output{Candidates: []*Candidate{{KeyPair: l.lastValid}}}
}

// isValid reports whether lastValid exists and has not expired.
func (l *externalLoader) isValid(now pki.Clocks) bool {
	return l.lastValid != nil && now.Check(l.lastValid.CheckValidity) == nil
}

func (l *externalLoader) load(files PEMFiles, leafSpec pki.LeafSpec, result *reconcile.Result) {
	now := result.Now
	keyPair, err := files.Load(leafSpec, now)
	l.files = files
	l.err = err
	onlyRootsInvalid := err != nil && keyPair != nil && now.Check(keyPair.CheckValidity) == nil
	l.ignoredRoots = onlyRootsInvalid && l.allowInvalidRoots && (!l.isValid(now) || len(l.lastValid.Roots) == 0)
	if err != nil && !l.ignoredRoots {
		return
	}
	if l.useChainAsRoot && len(keyPair.Roots) == 0 {
		last := keyPair.Chain[len(keyPair.Chain)-1:]
		withRoot, err := pki.LoadWithEitherClock(now, func(at time.Time) (*pki.KeyPair, error) {
			return keyPair.WithRoots(last, at)
		})
		if err == nil {
			keyPair = withRoot
		}
	}
	if l.lastValid != nil && l.lastValid.ID == keyPair.ID {
		return
	}
	l.lastValid = keyPair
	if _, unusable, _ := pki.ParseRoots(files.Roots.Data); unusable != nil {
		result.AddEvent(reconcile.Skipped, l.object, "%v; that root is skipped", files.Roots.Wrap(unusable))
	}
}

// loadIfTrusted sets l.trusted and returns true if the key pair in files is valid for the names that the
// targets reference, under its own roots or under those in the targets' caBundles. The targets take
// precedence over an outdated ca.crt, and over a configured name that nothing references.
func (l *externalLoader) loadIfTrusted(files PEMFiles, targets trust.TargetSummary, now pki.Clocks) bool {
	keyPair, err := files.Load(targets.OnlyReferencedNames(l.leafSpec), now)
	if keyPair != nil && err != nil {
		withoutRoots := keyPair
		keyPair, err = pki.LoadWithEitherClock(now, func(at time.Time) (*pki.KeyPair, error) {
			roots, _ := withoutRoots.FindRoots(targets.Roots, at)
			return withoutRoots.WithRoots(roots, at)
		})
	}
	if err == nil && (l.trusted == nil || l.trusted.ID != keyPair.ID) {
		l.trusted = keyPair
	}
	return err == nil
}
