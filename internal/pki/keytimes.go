package pki

import (
	"cmp"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"maps"
	"slices"
	"strings"
	"time"
)

// maxKeyTimes limits an annotation to about 12 KiB. The entries with the latest times are retained.
const maxKeyTimes = 128

// KeyID is the SHA-256 digest of a SubjectPublicKeyInfo.
type KeyID [sha256.Size]byte

// ComputeKeyID returns the KeyID of the public key in cert.
func ComputeKeyID(cert *x509.Certificate) KeyID { return sha256.Sum256(cert.RawSubjectPublicKeyInfo) }

func (id KeyID) String() string { return hex.EncodeToString(id[:]) }

// KeyTimes maps public keys to timestamps. Depending on the annotation, a timestamp is when the
// key's revocation takes effect, when every API server has observed the key's root, or when that
// root is scheduled for removal. No exported method modifies its receiver.
type KeyTimes map[KeyID]time.Time

// NewKeyTimes maps the key of each of certs to at, truncated to the stored precision of a
// millisecond.
func NewKeyTimes(certs []*x509.Certificate, at time.Time) KeyTimes {
	k := KeyTimes{}
	for _, cert := range certs {
		k[ComputeKeyID(cert)] = at.Truncate(time.Millisecond)
	}
	return k
}

// ParseKeyTimes parses the format of [KeyTimes.String] and skips malformed entries. It retains the
// latest maxKeyTimes entries.
func ParseKeyTimes(text string) KeyTimes { return ParseAllKeyTimes(text).trimToLimit() }

// ParseAllKeyTimes is like ParseKeyTimes without the limit. It is for a list whose size is bounded
// by the number of roots in a bundle.
func ParseAllKeyTimes(text string) KeyTimes {
	var k KeyTimes
	for entry := range strings.SplitSeq(text, ",") {
		key, timestamp, _ := strings.Cut(strings.TrimSpace(entry), "=")
		id, idErr := hex.DecodeString(key)
		at, timeErr := time.Parse(time.RFC3339, timestamp)
		// A time zone offset can move a time outside the range of years that String can format.
		year := at.UTC().Year()
		if idErr != nil || len(id) != sha256.Size || timeErr != nil || year < 0 || year > 9999 {
			continue
		}
		if k == nil {
			k = KeyTimes{}
		}
		k[KeyID(id)] = at.Truncate(time.Millisecond)
	}
	return k
}

// ParseKeys parses comma-separated key IDs. It ignores malformed entries and any timestamp after a
// key.
func ParseKeys(text string) KeyTimes {
	var entries []string
	for entry := range strings.SplitSeq(text, ",") {
		key, _, _ := strings.Cut(strings.TrimSpace(entry), "=")
		entries = append(entries, key+"="+FormatTime(time.Unix(0, 0)))
	}
	return ParseKeyTimes(strings.Join(entries, ","))
}

// String formats k as comma-separated key=time entries, oldest first.
func (k KeyTimes) String() string {
	var entries []string
	for _, id := range k.sortKeysByTime() {
		entries = append(entries, id.String()+"="+k[id].UTC().Format(time.RFC3339Nano))
	}
	return strings.Join(entries, ",")
}

// Has reports whether k contains the key of cert, with any time.
func (k KeyTimes) Has(cert *x509.Certificate) bool {
	if len(k) == 0 || cert == nil {
		return false
	}
	_, ok := k[ComputeKeyID(cert)]
	return ok
}

// HasKeyPair reports whether every verification path of p includes a key in k.
func (k KeyTimes) HasKeyPair(p *KeyPair) bool {
	if len(p.Paths) == 0 {
		return k.Has(p.Leaf()) || k.Has(p.CA)
	}
	return !slices.ContainsFunc(p.Paths, func(path []*x509.Certificate) bool {
		return !slices.ContainsFunc(path, k.Has)
	})
}

// Without returns the entries of k whose keys are not in other.
func (k KeyTimes) Without(other KeyTimes) KeyTimes {
	remaining := maps.Clone(k)
	for id := range other {
		delete(remaining, id)
	}
	return remaining
}

// HasSameKeys reports whether k and other contain the same keys, ignoring their times.
func (k KeyTimes) HasSameKeys(other KeyTimes) bool {
	return maps.EqualFunc(k, other, func(_, _ time.Time) bool { return true })
}

// Split returns the entries whose time is at or before now, and those whose time is after it.
func (k KeyTimes) Split(now time.Time) (due, pending KeyTimes) {
	due = maps.Clone(k)
	pending = maps.Clone(k)
	maps.DeleteFunc(due, func(_ KeyID, at time.Time) bool { return at.After(now) })
	maps.DeleteFunc(pending, func(_ KeyID, at time.Time) bool { return !at.After(now) })
	return due, pending
}

// Next returns the earliest time in k that is after now, or the zero time if there is none.
func (k KeyTimes) Next(now time.Time) (next time.Time) {
	for _, at := range k {
		if at.After(now) {
			next = MinNonZeroTime(next, at)
		}
	}
	return next
}

// WithZeroTimes returns a copy of k in which every time is the zero time, which is due by any
// clock.
func (k KeyTimes) WithZeroTimes() KeyTimes { return k.ReplaceAfter(time.Time{}, time.Time{}) }

// ReplaceAfter returns a copy of k in which every time after limit is replaced with at.
func (k KeyTimes) ReplaceAfter(limit, at time.Time) KeyTimes {
	replaced := maps.Clone(k)
	for id, old := range k {
		if old.After(limit) {
			replaced[id] = at.Truncate(time.Millisecond)
		}
	}
	return replaced
}

// Union returns the entries of k and other. A key that is in both has the earlier time.
func (k KeyTimes) Union(other KeyTimes) KeyTimes {
	union := make(KeyTimes, len(other))
	maps.Copy(union, other)
	for id, at := range k {
		if otherTime, ok := union[id]; !ok || at.Before(otherTime) {
			union[id] = at
		}
	}
	return union
}

// Merge is like Union, but retains only the latest maxKeyTimes entries, so that the result can be
// stored. Within that limit, the result does not depend on the order in which writers merge.
func (k KeyTimes) Merge(other KeyTimes) KeyTimes {
	if k.containsAll(other) {
		return k
	}
	return k.Union(other).trimToLimit()
}

// Includes reports whether k.Merge(other) equals k. That is true if k contains every key of other
// with the same or an earlier time, or if maxKeyTimes would evict the entries that k is missing.
func (k KeyTimes) Includes(other KeyTimes) bool {
	return k.containsAll(k.Merge(other))
}

func (k KeyTimes) containsAll(other KeyTimes) bool {
	for id, otherTime := range other {
		if at, ok := k[id]; !ok || at.After(otherTime) {
			return false
		}
	}
	return true
}

func (k KeyTimes) trimToLimit() KeyTimes {
	if excess := len(k) - maxKeyTimes; excess > 0 {
		for _, id := range k.sortKeysByTime()[:excess] {
			delete(k, id)
		}
	}
	return k
}

func (k KeyTimes) sortKeysByTime() []KeyID {
	return slices.SortedFunc(maps.Keys(k), func(a, b KeyID) int {
		return cmp.Or(k[a].Compare(k[b]), slices.Compare(a[:], b[:]))
	})
}
