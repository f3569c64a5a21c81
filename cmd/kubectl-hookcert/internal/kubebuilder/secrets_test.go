package kubebuilder

import (
	"strings"
	"testing"
)

func TestSelectSecretNames(t *testing.T) {
	const certificateFile = "config/certmanager/c.yaml"
	withSecretName := func(secretName string) map[string]string {
		return map[string]string{certificateFile: base[certificateFile] + "spec:\n  secretName: " + secretName + "\n"}
	}
	for name, c := range map[string]struct {
		changes              map[string]string
		secret, sourceSecret string
	}{
		"Scaffold":           {withSecretName("webhook-server-cert"), "-cert", "-ca"},
		"NameWithPrefix":     {withSecretName("shop-webhook-service-cert"), "-hookcert", "-ca"},
		"KustomizeVariable":  {withSecretName("$(SERVICE_NAME)-cert # not prefixed"), "-hookcert", "-ca"},
		"QuotedPlaceholder":  {withSecretName(`"${PROVIDER}-service-cert"`), "-hookcert", "-ca"},
		"UnrelatedVariable":  {withSecretName("$(SERVICE_NAME)-metrics"), "-cert", "-ca"},
		"CertificateForCA":   {withSecretName("shop-webhook-service-ca"), "-cert", "-hookcert-ca"},
		"LongerWord":         {withSecretName("webhook-service-cache"), "-cert", "-ca"},
		"CommentedOut":       {withSecretName("other\n  # secretName: webhook-service-cert"), "-cert", "-ca"},
		"NameSetByJSONPatch": {map[string]string{"config/default/name.yaml": "- {op: add, path: /spec/secretName, value: any}\n"}, "-hookcert", "-hookcert-ca"},
		"FlowStyle":          {map[string]string{"config/other/c.yaml": "spec: {secretName: shop-webhook-service-cert}\n"}, "-hookcert", "-ca"},
	} {
		t.Run(name, func(t *testing.T) {
			tree, _ := setUp(t, c.changes)
			// The second run no longer has the scaffold's Certificate, and must keep the names.
			for run := range 2 {
				patch, roles := tree.Read(componentDir+"/manager_patch.yaml"), tree.Read(componentDir+"/rbac.yaml")
				for annotation, suffix := range map[string]string{"hookcertSecretName": c.secret, "hookcertSourceSecretName": c.sourceSecret} {
					expected := "webhook-service" + suffix
					if tree.Err() != nil || !strings.Contains(patch, annotation+": "+expected+"\n") || !strings.Contains(roles, "'"+expected+"'") {
						t.Fatalf("run %d: expected the Secret %s; error %v\n%s%s", run+1, expected, tree.Err(), patch, roles)
					}
				}
				SetUp(t.Context(), tree, "")
			}
		})
	}
}

func TestSelectSecretNames_CertificateAddedLater(t *testing.T) {
	tree, _ := setUp(t, nil)
	before := tree.Read(namesFile)
	tree.Write("config/issuer/ca.yaml", "spec: {secretName: shop-webhook-service-ca}\n")
	tree.Write("config/issuer/serving.yaml", "spec: {secretName: shop-webhook-service-cert}\n")
	manualSteps := strings.Join(SetUp(t.Context(), tree, ""), "\n")
	if after := tree.Read(namesFile); after != before {
		t.Errorf("the second run has changed the names to\n%s", after)
	}
	if !strings.Contains(manualSteps, "rename the Secret webhook-service-cert") || !strings.HasSuffix(manualSteps, ":\n\n\tconfig/issuer/serving.yaml") {
		t.Errorf("expected a manual step for serving.yaml alone, got %q", manualSteps)
	}

	tree.Write(namesFile, strings.Replace(before, "webhook-service-cert", "webhook-service-hookcert", 1))
	remaining := SetUp(t.Context(), tree, "")
	if patch := tree.Read(componentDir + "/manager_patch.yaml"); len(remaining) > 0 || !strings.Contains(patch, "webhook-service-hookcert") {
		t.Errorf("after the rename, the manual steps are %q and the patch is\n%s", remaining, patch)
	}
}
