package cluster

import (
	"cmp"
	"context"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
)

// maxRequests is how many requests, or connections to pods, are under way at a time.
const maxRequests = 32

// Scope says which Services matter. An empty field stands for all.
type Scope struct{ Namespace, Service string }

// Select returns the installations that are in scope.
func (s Scope) Select(objects *model.Objects) []*model.Installation {
	return slices.DeleteFunc(objects.Installations(), func(in *model.Installation) bool {
		otherNamespace := s.Namespace != "" && in.Ref.Namespace != s.Namespace
		otherService := s.Service != "" && in.Ref.Name != s.Service
		return otherNamespace || otherService
	})
}

// query is one list.
type query struct {
	ref    resource.Ref
	labels string
}

// allOf returns the queries for every object of the types, in a namespace or cluster-wide.
func allOf(namespace string, types ...resource.Type) (queries []query) {
	for _, t := range types {
		queries = append(queries, query{ref: t.Named(namespace, "")})
	}
	return queries
}

// LoadTargets reads every target. A list that fails is noted in the result. It is an error only if no target can be read.
func (c *Client) LoadTargets(ctx context.Context) (*model.Objects, error) {
	objects := &model.Objects{Live: true, Unread: map[resource.Ref]error{}}
	c.fill(ctx, objects, allOf("", model.TargetTypes...))
	if len(objects.Unread) == len(model.TargetTypes) {
		return nil, objects.WhyUnread("", model.TargetTypes...)
	}
	return objects, nil
}

// Load is LoadTargets, and also reads the Services in scope that the targets call, with their endpoints.
func (c *Client) Load(ctx context.Context, scope Scope) (*model.Objects, error) {
	objects, err := c.LoadTargets(ctx)
	if err != nil {
		return nil, err
	}
	c.fillFor(ctx, objects, scope.Select(objects), func(in *model.Installation) []query {
		return allOf(in.Ref.Namespace, resource.Services, model.EndpointSlices)
	})
	return objects, ctx.Err()
}

// LoadWorkloads adds the workloads and pods behind the Services in scope, and the labels of their namespaces.
func (c *Client) LoadWorkloads(ctx context.Context, objects *model.Objects, scope Scope) {
	c.fillFor(ctx, objects, scope.Select(objects), func(in *model.Installation) []query {
		namespace := query{ref: resource.Ref{Type: model.Namespaces}, labels: labels.Set{corev1.LabelMetadataName: in.Ref.Namespace}.String()}
		return slices.Concat(allOf(in.Ref.Namespace, model.WorkloadTypes...), podQueries(in), []query{namespace})
	})
}

// LoadRBAC adds the roles and bindings that bear on those of the installations whose pods have hookcert.
func (c *Client) LoadRBAC(ctx context.Context, objects *model.Objects, installations []*model.Installation) {
	c.fillFor(ctx, objects, installations, func(in *model.Installation) (queries []query) {
		for _, e := range in.Endpoints {
			if e.Description != nil {
				queries = slices.Concat(queries, allOf(e.Description.Namespace, model.Roles, model.RoleBindings), allOf("", resource.ClusterRoles, model.ClusterRoleBindings))
			}
		}
		return queries
	})
}

func (c *Client) fillFor(ctx context.Context, objects *model.Objects, installations []*model.Installation, queriesFor func(*model.Installation) []query) {
	var queries []query
	for _, in := range installations {
		queries = append(queries, queriesFor(in)...)
	}
	c.fill(ctx, objects, queries)
}

func podQueries(in *model.Installation) []query {
	if !in.HasSelector() {
		return nil
	}
	return []query{{ref: model.Pods.Named(in.Ref.Namespace, ""), labels: labels.Set(in.Service.Spec.Selector).String()}}
}

// fill makes each list once, side by side, and adds the results in order.
func (c *Client) fill(ctx context.Context, objects *model.Objects, queries []query) {
	var distinct []query
	for _, q := range queries {
		if !slices.Contains(distinct, q) {
			distinct = append(distinct, q)
		}
	}
	items, errs := make([][][]byte, len(distinct)), make([]error, len(distinct))
	var lists errgroup.Group
	lists.SetLimit(maxRequests)
	for i, q := range distinct {
		lists.Go(func() error {
			items[i], errs[i] = c.list(ctx, q)
			return nil
		})
	}
	_ = lists.Wait() // each list has its own error

	for i, q := range distinct {
		if errs[i] != nil {
			objects.Unread[q.ref] = errs[i]
			continue
		}
		for _, raw := range items[i] {
			if err := objects.Add(q.ref.Type, raw, q.ref.Namespace); err != nil {
				objects.Unread[q.ref] = err
			}
		}
	}
	// Two Services may select the same pod.
	slices.SortStableFunc(objects.Pods, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	objects.Pods = slices.CompactFunc(objects.Pods, func(a, b *corev1.Pod) bool { return a.Namespace == b.Namespace && a.Name == b.Name })
}
