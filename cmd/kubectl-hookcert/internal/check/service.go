package check

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/model"
	"github.com/hookcert/hookcert/internal/resource"
	"github.com/hookcert/hookcert/internal/target"
)

// checkService checks the way from the targets to the pods, and reports whether there are pods to go on with.
func (c *checker) checkService() bool {
	in := c.in
	if err := c.Objects.WhyUnread(in.Ref.Namespace, resource.Services); err != nil {
		c.result.omit("the Service and its pods", err.Error())
		return false
	}
	if in.Service == nil {
		for _, t := range in.Targets {
			c.reportMissingService(t)
		}
		return false
	}
	if in.Service.Spec.Type == corev1.ServiceTypeExternalName {
		c.result.omit("the servers behind the Service", "the Service is only a name for "+in.Service.Spec.ExternalName)
		return false
	}
	c.checkPorts()
	if in.Service.Spec.ClusterIP == corev1.ClusterIPNone {
		c.failAll(c.kubectl(in.Ref, "get", "--output=yaml"))
		c.find(Error, "Headless", in.Ref, c.kubectl(in.Ref, "get", "--output=yaml"),
			"has no cluster IP, so an API server cannot call it unless that runs with --enable-aggregator-routing; create it again without clusterIP: None")
	}
	if !in.HasSelector() {
		c.result.omit("the workload behind the Service", "the Service has no selector")
		return true
	}
	if c.hasWorkload() {
		return true
	}
	if err := c.Objects.WhyUnread(in.Ref.Namespace, model.WorkloadTypes...); err != nil {
		c.result.omit("the workload behind the Service", err.Error())
	} else if !c.live() {
		c.find(Error, "NoWorkload", in.Ref, "", "selects no Deployment, StatefulSet or DaemonSet in the manifests; correct its selector, or include the workload")
	}
	return true
}

// hasWorkload reports whether a Deployment, StatefulSet or DaemonSet is known to be behind the Service.
func (c *checker) hasWorkload() bool {
	return len(c.in.Workloads) > 0 && c.in.Workloads[0].Ref.Type != model.Pods
}

func (c *checker) reportMissingService(t *model.Target) {
	if !c.live() {
		c.find(Error, "MissingService", t.Ref, "", "calls %s, which is not in the manifests; correct the name, or include the Service", c.in.Ref)
		return
	}
	if t.Ref.Type == target.CRD {
		c.reportMissingConversion(t)
		return
	}
	c.failing[t] = c.removeCalls(t)
	c.find(Error, "MissingService", t.Ref, c.failing[t], missingServiceFormat+"remove the call", c.in.Ref)
}

const missingServiceFormat = "calls %s, which does not exist; create it or, if its operator is gone, "

// reportMissingConversion reports a CRD whose conversion webhook calls a Service that does not exist.
func (c *checker) reportMissingConversion(t *model.Target) {
	if t.WorksWithoutConversion() {
		return
	}
	storage := t.StorageVersion()
	var steps []string
	if stored := t.OtherStoredVersions(); len(stored) > 0 {
		steps = append(steps, fmt.Sprintf("run the operator again to migrate to %s any object that is stored in %s, and then set status.storedVersions to [%[1]s]",
			storage.Name, strings.Join(stored, " or ")))
	}
	fix := c.kubectl(t.Ref, "describe")
	if !storage.Served || len(t.OtherServedVersions()) > 0 {
		steps = append(steps, "serve only its storage version "+storage.Name)
		fix = c.serveOnlyStorageVersion(t)
	}
	advice := strings.Join(steps, "; then ")
	c.failing[t] = fix
	c.find(Error, "MissingService", t.Ref, fix, missingServiceFormat+"%s", c.in.Ref, advice)
	// Before OLM replaces a CRD, it lists the objects in every served version.
	if t.Object.Meta.Labels["olm.managed"] == "true" && !t.HasNothingToConvert() {
		c.find(Error, "BlocksReinstall", t.Ref, fix, "cannot convert its objects, so OLM fails to install its operator again while any exist; "+
			"%s; if an InstallPlan has already failed, delete the Subscription and its ClusterServiceVersion and subscribe again", advice)
	}
}

func (c *checker) checkPorts() {
	ports := c.in.Service.Spec.Ports
	for _, t := range c.in.Targets {
		for _, call := range t.Calls {
			port := model.PortOf(call)
			if c.in.ServicePort(port) != nil {
				continue
			}
			fix := c.edit(c.in.Ref)
			if len(ports) == 1 {
				fix = c.jsonPatch(t.Ref, target.NewAddOp(call.Path+"/service/port", ports[0].Port))
			}
			c.failing[t] = fix
			c.find(Error, "WrongPort", t.Ref, fix, "calls port %d, which %s does not have", port, c.in.Ref)
		}
	}
	for _, port := range c.in.Ports() {
		if c.in.ServicePort(port) == nil || c.hasReadyEndpoint(port) {
			continue
		}
		// Kubernetes sends nothing to a pod that lacks a port which the Service names. So that matters only if all lack it.
		var err error
		for _, workload := range c.in.Workloads {
			if _, err = c.in.Listener(port, &workload.Pod.Spec); err == nil {
				break
			}
		}
		if err != nil {
			c.failAll(c.edit(c.in.Ref))
			c.find(Error, "WrongPort", c.in.Workloads[0].Ref, c.edit(c.in.Ref), "%v", err)
		}
	}
}
