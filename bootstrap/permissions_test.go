package bootstrap_test

import (
	"flag"
	"os"
	"reflect"
	"regexp"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/hookcert/hookcert/bootstrap"
)

func TestPermissions_MatchesDocumentedManifest(t *testing.T) {
	manifest, err := os.ReadFile("../docs/rbac.yaml")
	if err != nil {
		t.Fatal(err)
	}
	var opts bootstrap.Options
	flags := flag.NewFlagSet("rbac.yaml", flag.ContinueOnError)
	opts.BindFlags(flags)
	args := regexp.MustCompile(`(?m)--webhook-cert-(service|targets)=\S+$`).FindAllString(string(manifest), -1)
	if err := flags.Parse(args); err != nil {
		t.Fatal(err)
	}
	expected, err := bootstrap.Permissions(opts)
	if err != nil {
		t.Fatal(err)
	}

	objects, err := bootstrap.ParseManifest(manifest)
	if err != nil {
		t.Fatal(err)
	}
	var actual bootstrap.Rules
	for _, object := range objects {
		var role rbacv1.Role
		content := object.(*unstructured.Unstructured).Object
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(content, &role); err != nil {
			t.Fatal(err)
		}
		switch role.Kind {
		case "ClusterRole":
			actual.Cluster = append(actual.Cluster, role.Rules...)
		case "Role":
			actual.Namespaced = append(actual.Namespaced, role.Rules...)
		}
	}
	if !reflect.DeepEqual(actual, expected) {
		t.Errorf("docs/rbac.yaml grants\n%+v\nbut Permissions returns\n%+v", actual, expected)
	}
}
