package controlplane

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// auditPolicy records each request of a ServiceAccount once: a watch when it
// starts, anything else when it completes.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- level: Metadata
  userGroups: [system:serviceaccounts]
  verbs: [watch]
  omitStages: [ResponseComplete]
- level: Metadata
  userGroups: [system:serviceaccounts]
- level: None
`

// Request is an entry of the audit log.
type Request struct {
	Time time.Time
	User string
	// Verb is the RBAC verb. An apply is a patch, even if it creates the object.
	Verb string
	// Resource is the plural, with any subresource after a slash. It is empty
	// for discovery and other requests that name none.
	Resource        string
	Namespace, Name string
	Code            int
	URI             string
}

// IsWrite reports whether the request is a mutation. An access review is not.
func (r Request) IsWrite() bool {
	return r.Resource != "selfsubjectaccessreviews" && !slices.Contains([]string{"get", "list", "watch", "head"}, r.Verb)
}

func (r Request) String() string {
	return fmt.Sprintf("%s %s %s: %d", r.Time.Format("15:04:05.000"), r.Verb, r.URI, r.Code)
}

// Requests is a part of the audit log, oldest first.
type Requests []Request

// Filter returns the requests for which match returns true.
func (rs Requests) Filter(match func(Request) bool) Requests {
	return slices.DeleteFunc(slices.Clone(rs), func(r Request) bool { return !match(r) })
}

// Writes returns the mutating requests, including failed ones and those for Events.
func (rs Requests) Writes() Requests { return rs.Filter(Request.IsWrite) }

// ForResources returns the requests for any of the given resources.
func (rs Requests) ForResources(resources ...string) Requests {
	return rs.Filter(func(r Request) bool { return slices.Contains(resources, r.Resource) })
}

// ExceptEvents returns the requests for anything but Events.
func (rs Requests) ExceptEvents() Requests {
	return rs.Filter(func(r Request) bool { return r.Resource != "events" })
}

// Succeeded returns the requests with a status code below 300.
func (rs Requests) Succeeded() Requests {
	return rs.Filter(func(r Request) bool { return r.Code < http.StatusMultipleChoices })
}

// Forbidden returns the requests with status code 403.
func (rs Requests) Forbidden() Requests {
	return rs.Filter(func(r Request) bool { return r.Code == http.StatusForbidden })
}

func (rs Requests) String() string {
	var b strings.Builder
	for _, r := range rs {
		fmt.Fprintf(&b, "\n  %s", r)
	}
	return b.String()
}

// Requests returns the requests that any API server has received from user at or after since, which
// may be the zero time. A request is logged just after its response is sent.
func (c *Cluster) Requests(t scope.T, user string, since time.Time) Requests {
	t.Helper()
	var found Requests
	for _, s := range c.APIServers() {
		all, err := s.audit.read(user)
		scope.Must(t, err)
		found = append(found, all.Filter(func(r Request) bool { return !r.Time.Before(since) })...)
	}
	slices.SortStableFunc(found, func(a, b Request) int { return a.Time.Compare(b.Time) })
	return found
}

// auditLog parses an append-only file incrementally.
type auditLog struct {
	path string

	mu     sync.Mutex
	offset int64
	byUser map[string]Requests
}

func (l *auditLog) read(user string) (Requests, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byUser == nil {
		l.byUser = map[string]Requests{}
	}
	file, err := os.Open(l.path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	if _, err := file.Seek(l.offset, io.SeekStart); err != nil {
		return nil, err
	}
	for lines := bufio.NewReader(file); ; {
		line, err := lines.ReadBytes('\n')
		if errors.Is(err, io.EOF) {
			return l.byUser[user], nil // A partial line is read again next time.
		} else if err != nil {
			return nil, err
		}
		r, err := parseRequest(line)
		if err != nil {
			return nil, fmt.Errorf("parsing %s: %w", l.path, err)
		}
		l.offset += int64(len(line))
		l.byUser[r.User] = append(l.byUser[r.User], r)
	}
}

func parseRequest(line []byte) (Request, error) {
	var event struct {
		RequestReceivedTimestamp time.Time
		RequestURI, Verb         string
		User                     struct{ Username string }
		ObjectRef                struct{ Resource, Subresource, Namespace, Name string }
		ResponseStatus           struct{ Code int }
	}
	err := json.Unmarshal(line, &event)
	return Request{
		Time:      event.RequestReceivedTimestamp,
		User:      event.User.Username,
		Verb:      event.Verb,
		Resource:  strings.TrimSuffix(event.ObjectRef.Resource+"/"+event.ObjectRef.Subresource, "/"),
		Namespace: event.ObjectRef.Namespace,
		Name:      event.ObjectRef.Name,
		Code:      event.ResponseStatus.Code,
		URI:       event.RequestURI,
	}, err
}
