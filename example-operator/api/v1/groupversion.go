// Package v1 is the version of the Workspace API that is stored and reconciled.
//
// +kubebuilder:object:generate=true
// +groupName=example.hookcert.io
package v1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion identifies this version of the API.
var GroupVersion = schema.GroupVersion{Group: "example.hookcert.io", Version: "v1"}

// AddToScheme registers this version's types.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion, &Workspace{}, &WorkspaceList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
