package v1

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// CreatorAnnotation contains the name of the user who created a Workspace. The mutating webhook sets it, and
// the validating webhook makes it immutable.
const CreatorAnnotation = "example.hookcert.io/creator"

// ApprovalAnnotation contains the mutating webhook's signature over a Workspace's namespace, name and
// spec.pod. The controller starts no pod that the signature does not cover.
const ApprovalAnnotation = "example.hookcert.io/approval"

// ConditionReady is true while a Workspace's pod is available and up to date.
const ConditionReady = "Ready"

// State is whether a Workspace should have a pod.
//
// +kubebuilder:validation:Enum=Running;Stopped
type State string

// The states of a Workspace.
const (
	Running State = "Running"
	Stopped State = "Stopped"
)

// WorkspaceSpec is what a Workspace should be.
type WorkspaceSpec struct {
	// State is Running or Stopped.
	// +kubebuilder:default=Running
	// +optional
	State State `json:"state,omitempty"`

	// Pod is what runs.
	Pod PodSpec `json:"pod"`
}

// PodSpec describes a Workspace's pod.
type PodSpec struct {
	// Image is the container image.
	// +kubebuilder:validation:MinLength=1
	Image string `json:"image"`

	// Command replaces the image's entrypoint.
	// +listType=atomic
	// +optional
	Command []string `json:"command,omitempty"`

	// ServiceAccountName is the pod's identity. Whoever creates the Workspace
	// or changes its pod needs the verb "use" on it. Without one, the pod gets
	// no token.
	// +optional
	ServiceAccountName string `json:"serviceAccountName,omitempty"`

	// Resources are the container's requests and limits.
	// +optional
	Resources corev1.ResourceRequirements `json:"resources,omitempty"`
}

// WorkspaceStatus is what a Workspace is.
type WorkspaceStatus struct {
	// Conditions holds the condition Ready.
	// +listType=map
	// +listMapKey=type
	// +optional
	Conditions []metav1.Condition `json:"conditions,omitempty"`
}

// Workspace is a user's development container.
//
// +kubebuilder:object:root=true
// +kubebuilder:storageversion
// +kubebuilder:subresource:status
// +kubebuilder:printcolumn:name=Ready,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name=Reason,type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].reason`
// +kubebuilder:printcolumn:name=Creator,type=string,JSONPath=`.metadata.annotations.example\.hookcert\.io/creator`
// +kubebuilder:printcolumn:name=Age,type=date,JSONPath=`.metadata.creationTimestamp`
type Workspace struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   WorkspaceSpec   `json:"spec"`
	Status WorkspaceStatus `json:"status,omitempty"`
}

// Hub marks this version as the one that the others convert through.
func (*Workspace) Hub() {}

// WorkspaceList is a list of Workspaces.
//
// +kubebuilder:object:root=true
type WorkspaceList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	Items []Workspace `json:"items"`
}
