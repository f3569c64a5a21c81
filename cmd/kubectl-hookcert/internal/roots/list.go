package roots

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/text"
	"github.com/hookcert/hookcert/internal/pki"
)

// shortFingerprint is how many digits of a fingerprint a table shows, and the least that --root takes.
const shortFingerprint = 16

// listing is the output of roots -o json.
type listing struct {
	Roots []listedRoot `json:"roots"`
	// RevokedKeys are the keys that some target bars.
	RevokedKeys []string `json:"revokedKeys,omitempty"`
	// NotAsked are the pods that gave no certificate, so that nobody knows which root they need.
	NotAsked []string `json:"notAsked,omitempty"`
}

type listedRoot struct {
	Subject     string `json:"subject"`
	Fingerprint string `json:"fingerprint"`
	// Key is what a key list has for the root.
	Key      string    `json:"key"`
	NotAfter time.Time `json:"notAfter"`
	NeededBy []string  `json:"neededBy,omitempty"`
}

// List prints the roots in the bundles, and the revoked keys.
func (c *Command) List(ctx context.Context) error {
	if c.Output != "text" && c.Output != "json" {
		return fmt.Errorf("--output: invalid value %q: want text or json", c.Output)
	}
	s, err := c.read(ctx)
	if err != nil {
		return err
	}
	roots, list := s.Roots(s.Now()), listing{Roots: []listedRoot{}}
	for _, root := range roots {
		list.Roots = append(list.Roots, listedRoot{root.Subject.String(), pki.Fingerprint(root.Certificate), pki.ComputeKeyID(root.Certificate).String(), root.NotAfter, root.NeededBy})
	}
	for key := range s.revokedKeys() {
		list.RevokedKeys = append(list.RevokedKeys, key.String())
	}
	slices.Sort(list.RevokedKeys)
	for _, e := range s.silent {
		if e.Pair == nil {
			list.NotAsked = append(list.NotAsked, e.Name)
			c.progress("Pod %s may need any of these roots: %v", e.Name, e.Err)
		}
	}
	if c.Output == "json" {
		return cmp.Or(text.WriteJSON(c.Out, list), s.unlisted)
	}
	err = c.printRoots(roots, "NEEDED BY", func(root *model.Root) string { return cmp.Or(strings.Join(root.NeededBy, ", "), "-") })
	for _, key := range list.RevokedKeys {
		c.result("revoked key: %s", key)
	}
	return cmp.Or(err, s.unlisted)
}

// revokedKeys returns the keys that some target bars.
func (s *state) revokedKeys() (keys pki.KeyTimes) {
	for _, t := range s.Targets {
		keys = keys.Union(t.Revoked)
	}
	return keys
}

// printRoots prints a table of roots, whose last column has the given heading.
func (c *Command) printRoots(roots []*model.Root, heading string, last func(*model.Root) string) error {
	table := text.NewTable(c.Out)
	table.Line("FINGERPRINT", "SUBJECT", "EXPIRES", heading)
	for _, root := range roots {
		table.Line(pki.Fingerprint(root.Certificate)[:shortFingerprint], root.Subject.String(), pki.FormatTime(root.NotAfter), last(root))
	}
	return table.Flush()
}
