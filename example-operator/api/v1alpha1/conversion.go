package v1alpha1

import (
	"sigs.k8s.io/controller-runtime/pkg/conversion"

	v1 "github.com/hookcert/hookcert/example-operator/api/v1"
)

// ConvertTo converts w to the hub version, v1.
func (w *Workspace) ConvertTo(hub conversion.Hub) error {
	dst := hub.(*v1.Workspace)
	dst.ObjectMeta = w.ObjectMeta
	dst.Spec = v1.WorkspaceSpec{
		State: v1.Running,
		Pod: v1.PodSpec{
			Image:              w.Spec.Image,
			Command:            w.Spec.Command,
			ServiceAccountName: w.Spec.ServiceAccount,
			Resources:          w.Spec.Resources,
		},
	}
	if w.Spec.Stopped {
		dst.Spec.State = v1.Stopped
	}
	dst.Status = v1.WorkspaceStatus(w.Status)
	return nil
}

// ConvertFrom converts the hub version, v1, to w.
func (w *Workspace) ConvertFrom(hub conversion.Hub) error {
	src := hub.(*v1.Workspace)
	w.ObjectMeta = src.ObjectMeta
	w.Spec = WorkspaceSpec{
		Stopped:        src.Spec.State == v1.Stopped,
		Image:          src.Spec.Pod.Image,
		Command:        src.Spec.Pod.Command,
		ServiceAccount: src.Spec.Pod.ServiceAccountName,
		Resources:      src.Spec.Pod.Resources,
	}
	w.Status = WorkspaceStatus(src.Status)
	return nil
}
