package pki

import (
	"crypto/x509"
	"time"
)

// Clocks is the current time according to two clocks. If they differ, a replica cannot determine
// which one the API server uses to verify certificates, because a proxy may set the Date header. A
// replica therefore issues certificates that are valid by both clocks, renews when either clock
// reaches the renewal time, and discards a certificate only when it is invalid by both.
type Clocks struct {
	// API is the time according to the Date header of the API server's responses. It is the same
	// for all replicas, so the timestamps that they store for each other use this clock.
	API time.Time
	// Node is the time according to the node's clock. It equals API while the skew is negligible.
	Node time.Time
}

// NewClocks returns Clocks with both API and Node set to t.
func NewClocks(t time.Time) Clocks { return Clocks{API: t, Node: t} }

// InSync reports whether API equals Node.
func (c Clocks) InSync() bool { return c.API.Equal(c.Node) }

// Earlier returns the minimum of API and Node, a time that both clocks have reached.
func (c Clocks) Earlier() time.Time { return MinTime(c.API, c.Node) }

// Later returns the maximum of API and Node, a time that at least one clock has reached.
func (c Clocks) Later() time.Time { return MaxTime(c.API, c.Node) }

// Add returns c with both clocks advanced by d.
func (c Clocks) Add(d time.Duration) Clocks { return Clocks{API: c.API.Add(d), Node: c.Node.Add(d)} }

// Check returns nil if check succeeds for either clock. Otherwise it returns the error for c.API.
func (c Clocks) Check(check func(time.Time) error) error {
	err := check(c.API)
	if err != nil && !c.InSync() && check(c.Node) == nil {
		return nil
	}
	return err
}

// LoadWithEitherClock is [Clocks.Check] for a function that also returns a value.
func LoadWithEitherClock[T any](c Clocks, load func(time.Time) (T, error)) (T, error) {
	value, err := load(c.API)
	if err == nil || c.InSync() {
		return value, err
	}
	if nodeValue, nodeErr := load(c.Node); nodeErr == nil {
		return nodeValue, nil
	}
	return value, err
}

// IsValid reports whether cert is valid by either clock.
func (c Clocks) IsValid(cert *x509.Certificate) bool {
	return IsValidAt(cert, c.API) || IsValidAt(cert, c.Node)
}

// IsExpired reports whether cert has expired by both clocks.
func (c Clocks) IsExpired(cert *x509.Certificate) bool { return IsExpired(cert, c.Earlier()) }

// RenewAt returns when to replace cert, which hookcert can reissue, with a certificate that is
// valid for lifetime. The renewal is due once c.Later() reaches that time.
func (c Clocks) RenewAt(cert *x509.Certificate, lifetime time.Duration) time.Time {
	switch {
	case c.Earlier().Before(cert.NotBefore) && !c.IsRecentlyIssuedUnderSkew(cert):
		return c.Earlier() // cert is not yet valid by one of the clocks.
	case !isIssuedUnderSkew(cert):
		return RenewAt(cert, lifetime)
	case cert.NotAfter.After(c.Later().Add(lifetime + Backdate)):
		// cert was issued by a clock that was far ahead, so it expires too late. Delay the renewal
		// by an hour, to avoid a write conflict loop with a replica whose clock is still ahead.
		issued := IssuedAt(cert)
		if issued.After(c.Later()) {
			issued = cert.NotBefore.Add(Backdate) // The API clock was the one that was ahead.
		}
		// issued is an API clock time, so add the skew to convert the result to the later clock.
		return issued.Add(time.Hour + c.Later().Sub(c.API).Round(time.Minute))
	}
	// The validity period includes the clock skew, so two thirds of it may already have elapsed.
	return MaxTime(RenewAt(cert, lifetime), cert.NotAfter.Add(-lifetime/3))
}

// IsRecentlyIssuedUnderSkew reports whether cert is valid at c.API and was issued within an hour of
// it by a replica whose clocks differed. Without this exception, two nodes with opposite clock
// skews would continuously replace each other's certificates.
func (c Clocks) IsRecentlyIssuedUnderSkew(cert *x509.Certificate) bool {
	return isIssuedUnderSkew(cert) && IsValidAt(cert, c.API) && c.API.Sub(IssuedAt(cert)).Abs() < time.Hour
}

func isIssuedUnderSkew(cert *x509.Certificate) bool {
	return IsIssuedByHookcert(cert) && cert.Subject.SerialNumber != ""
}
