package kubebuilder

import (
	"os"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/hookcert/hookcert/cmd/kubectl-hookcert/internal/files"
)

// The suite test/adoption has the real scaffolds. These are the ways in which people have changed theirs.
var base = map[string]string{
	"PROJECT":                       "projectName: shop\n",
	"cmd/main.go":                   "package main\n\nimport _ " + serverImport + "\n",
	"go.mod":                        "module shop\n\nrequire " + module + " v0.1.0\n",
	DefaultKustomization:            "resources:\n- ../webhook\n- ../certmanager\n",
	"config/webhook/service.yaml":   "apiVersion: v1\nkind: Service\nmetadata: {name: webhook-service}\n",
	"config/webhook/manifests.yaml": "apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingWebhookConfiguration\nmetadata: {name: guard}\n",
	"config/certmanager/c.yaml":     "apiVersion: cert-manager.io/v1\nkind: Certificate\nmetadata: {name: serving-cert}\n",
	"config/manager/manager.yaml": "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: controller-manager}\n" +
		"spec: {template: {spec: {serviceAccountName: controller-manager, terminationGracePeriodSeconds: 10, containers: [{name: manager}]}}}\n",
}

func setUp(t *testing.T, changes map[string]string) (*files.Tree, string) {
	t.Helper()
	dir, source := t.TempDir(), fstest.MapFS{}
	for _, contents := range []map[string]string{base, changes} {
		for name, text := range contents {
			source[name] = &fstest.MapFile{Data: []byte(text)}
		}
	}
	if err := os.CopyFS(dir, source); err != nil {
		t.Fatal(err)
	}
	tree, err := files.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	return tree, strings.Join(SetUp(t.Context(), tree, ""), "\n")
}

func TestAChangedProjectKeepsWhatIsItsOwn(t *testing.T) {
	const (
		patch     = "config/default/manager_webhook_patch.yaml"
		manager   = componentDir + "/manager_patch.yaml"
		ownSource = "- source: {kind: Service, name: webhook-service}\n  targets:\n  - select: {kind: ConfigMap}\n"
		// withPatch is an overlay that uses patch, and olm is operator-sdk's kustomization for a bundle.
		withPatch = "resources: [../webhook]\npatches:\n- path: manager_webhook_patch.yaml\n"
		olm       = "config/manifests/kustomization.yaml"
		monitor   = "config/prometheus/monitor.yaml"
	)
	operation := func(op, path, value string) string {
		return "- op: " + op + "\n  path: /spec/template/spec/" + path + "\n" + value
	}
	var (
		addVolume = operation("add", "volumes/-", "  value: {name: certs, secret: {secretName: webhook-server-cert}}\n")
		addPort   = operation("add", "containers/0/ports/-", "  value: {containerPort: 9443}\n")
	)
	inline := func(text string) string {
		return "patches:\n- target: {kind: CustomResourceDefinition, name: carts.example.com}\n  patch: |-\n    " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n    ") + "\n"
	}
	monitorWith := func(tlsConfig string) string {
		return "apiVersion: monitoring.coreos.com/v1\nkind: ServiceMonitor\nmetadata: {name: m}\nspec: {endpoints: [{tlsConfig: " + tlsConfig + "}]}\n"
	}
	for name, c := range map[string]struct {
		changes                map[string]string
		file, has, lacks, left string
	}{
		"a replacement of its own": {
			changes: map[string]string{DefaultKustomization: "resources: [../webhook]\nreplacements:\n# Ours.\n" + ownSource + "- source: {kind: Certificate, name: serving-cert}\n  targets:\n  - select: {kind: CustomResourceDefinition}\n"},
			file:    DefaultKustomization, has: "replacements:\n# Ours.\n" + ownSource, lacks: "Certificate",
		},
		"a component of its own, and no final newline": {
			changes: map[string]string{DefaultKustomization: "resources: [../webhook]\ntransformers:\ncomponents:\n  - ../ours"},
			file:    DefaultKustomization, has: "transformers:\n- ../hookcert/transformer\ncomponents:\n  - ../ours\n  - ../hookcert\n",
		},
		"the webhooks in an overlay of their own": {
			changes: map[string]string{DefaultKustomization: "resources: [../manager]\n", "config/hooked/kustomization.yaml": base[DefaultKustomization]},
			file:    "config/hooked/kustomization.yaml", has: "- ../hookcert\n", lacks: "certmanager",
		},
		"saved on Windows": {
			changes: map[string]string{DefaultKustomization: "\ufeffresources:\r\n- ../certmanager\r\n- ../webhook\r\n"},
			file:    DefaultKustomization, has: "resources:\n- ../webhook\n", lacks: "certmanager",
		},
		"a Certificate of its own": {
			changes: map[string]string{"config/certmanager/ours.yaml": "apiVersion: cert-manager.io/v1\nkind: Certificate\nmetadata: {name: database}\n"},
			file:    DefaultKustomization, has: "- ../certmanager", left: "config/certmanager/ours.yaml",
		},
		"the patch of an older kubebuilder": {
			changes: map[string]string{patch: "spec:\n  containers:\n  - name: manager\n    volumeMounts:\n    - mountPath: /tmp/k8s-webhook-server/serving-certs\n      name: cert\n" +
				"  volumes:\n  - name: cert\n    secret:\n      secretName: webhook-server-cert\n  - name: ours\n"},
			file: patch, has: "  - name: manager\n  volumes:\n  - name: ours\n", lacks: "cert",
		},
		"a mount at a path of its own": {
			changes: map[string]string{patch: operation("add", "containers/0/volumeMounts/-", "  value: {name: certs, mountPath: /certs}\n") + addPort + addVolume},
			file:    patch, has: addPort, lacks: "certs",
		},
		"a Secret with a name of its own": {
			changes: map[string]string{patch: strings.Replace(addVolume, "webhook-server-cert", "ours", 1) + addPort +
				operation("add", "containers/0/volumeMounts/-", "  value: {name: certs, mountPath: /tmp/k8s-webhook-server/serving-certs}\n")},
			file: patch, has: addPort, lacks: "certs",
		},
		"a whole list in one operation": {
			changes: map[string]string{patch: operation("add", "containers/0/args", "  value:\n  - --ours\n  - --webhook-cert-path=/certs\n")},
			file:    patch, has: "  value:\n  - --ours\n", lacks: "certs",
		},
		"a patch with nothing else in it": {
			changes: map[string]string{patch: addVolume, DefaultKustomization: withPatch},
			file:    DefaultKustomization, has: "../hookcert", lacks: "patch",
		},
		"operator-sdk's patch that takes the volume out": {
			changes: map[string]string{patch: addPort + addVolume, olm: "resources: [../default]\n" + inline(operation("remove", "containers/0/volumeMounts/0", "\n")+operation("remove", "volumes/0", ""))},
			file:    olm, has: "../default", lacks: "patch",
		},
		"another patch that counts the volumes": {
			changes: map[string]string{patch: addPort + addVolume, olm: inline(operation("remove", "volumes/1", ""))},
			file:    olm, has: "volumes/1", left: "by its position. Correct or remove those patches:\n\n\t" + olm,
		},
		"a Certificate elsewhere from the scaffold's Issuer": {
			changes: map[string]string{"config/database/c.yaml": "apiVersion: cert-manager.io/v1\nkind: Certificate\nmetadata: {name: database}\nspec: {issuerRef: {name: selfsigned-issuer}}\n"},
			file:    DefaultKustomization, has: "- ../certmanager", left: "config/database/c.yaml",
		},
		"a second overlay with cert-manager": {
			changes: map[string]string{"test/config/kustomization.yaml": "resources: [../../config/certmanager]\n"},
			file:    "config/certmanager/c.yaml", has: "serving-cert", left: "test/config/kustomization.yaml",
		},
		"webhook configurations written by hand": {
			changes: map[string]string{
				"config/webhook/kustomization.yaml": "resources: [manifests.yaml, service.yaml, pods.yaml, https://example.com/remote]\n",
				"config/webhook/pods.yaml": "apiVersion: admissionregistration.k8s.io/v1\nkind: MutatingWebhookConfiguration\nmetadata: {name: pods}\nwebhooks: [{clientConfig: {service: {name: webhook-service}}}]\n---\n" +
					"apiVersion: admissionregistration.k8s.io/v1\nkind: MutatingWebhookConfiguration\nmetadata: {name: theirs}\nwebhooks: [{clientConfig: {service: {name: other}}}]\n",
			},
			file: manager, has: "hookcertMutatingName: pods\n", lacks: "theirs",
		},
		"a conversion webhook in an inline patch": {
			changes: map[string]string{DefaultKustomization: "resources: [../webhook]\n" + inline("- {op: add, path: /spec/conversion, value: {strategy: Webhook}}")},
			file:    manager, has: "crd/carts.example.com,",
		},
		"a second Deployment and a second Service": {
			changes: map[string]string{
				"config/manager/agent.yaml":   strings.ReplaceAll(base["config/manager/manager.yaml"], "controller-manager", "agent"),
				"config/manager/manager.yaml": strings.Replace(base["config/manager/manager.yaml"], "{template: {", "{template: {metadata: {labels: {app: manager}}, ", 1),
				"config/webhook/agent.yaml":   "apiVersion: v1\nkind: Service\nmetadata: {name: agent}\n",
				"config/webhook/service.yaml": base["config/webhook/service.yaml"] + "spec: {selector: {app: manager}}\n",
			},
			file: manager, has: "name: controller-manager\n", lacks: "agent",
		},
		"the scaffold's monitor": {
			changes: map[string]string{monitor: monitorWith("{insecureSkipVerify: true}")},
			file:    componentDir + "/kustomization.yaml", has: "monitor_patch.yaml",
		},
		"a monitor that verifies a certificate of its own": {
			changes: map[string]string{monitor: monitorWith("{caFile: /ours.crt}")},
			file:    componentDir + "/kustomization.yaml", has: "manager_patch.yaml", lacks: "monitor",
		},
		"metrics behind kube-rbac-proxy": {
			changes: map[string]string{
				DefaultKustomization:        "resources: [../webhook]\npatchesStrategicMerge:\n- proxy.yaml\n",
				"config/default/proxy.yaml": "spec:\n  containers:\n  - image: kube-rbac-proxy:v0.15.0\n",
			},
			file: componentDir + "/transformer/replacements.yaml", has: "hosts", lacks: "ServiceMonitor",
		},
		"a marker that controller-gen has not seen": {
			changes: map[string]string{"internal/hook.go": "package hook\n\n// +kubebuilder:webhook:path=/a,mutating=true\n"},
			file:    manager, has: "hookcertMutatingName: mutating-webhook-configuration\n        hookcertValidatingName: guard\n",
		},
		"a short grace period": {
			changes: map[string]string{"config/manager/manager.yaml": strings.Replace(base["config/manager/manager.yaml"], "10", "1", 1)},
			file:    manager, has: "terminationGracePeriodSeconds: 8",
		},
		"a main function of its own": {
			changes: map[string]string{"cmd/main.go": "package main\n\nfunc main() { run() }\n"},
			file:    "cmd/main.go", has: "{ run() }", lacks: "hookcert", left: "webhookserver.New(",
		},
	} {
		t.Run(name, func(t *testing.T) {
			tree, left := setUp(t, c.changes)
			text := tree.Read(c.file)
			if tree.Err() != nil || !strings.Contains(text, c.has) || c.lacks != "" && strings.Contains(text, c.lacks) {
				t.Errorf("%s is\n%s\nand the error %v", c.file, text, tree.Err())
			}
			if !strings.Contains(left, c.left) || c.left == "" && left != "" {
				t.Errorf("the work that is left is %q, want %q", left, c.left)
			}
		})
	}
}

func TestWhatInitRefuses(t *testing.T) {
	for want, changes := range map[string]map[string]string{
		"a line of its own":        {DefaultKustomization: "resources: [../webhook, ../certmanager]\n"},
		DefaultKustomization + ":": {DefaultKustomization: "resources:\n\t- a\n"},
		"not UTF-8":                {DefaultKustomization: "\xff\xfer\x00e\x00"},
		"lists ../webhook":         {DefaultKustomization: "resources:\n#- ../webhook\n"},
		"no webhook yet":           {"config/webhook/service.yaml": ""},
		"no webhook marker":        {"config/webhook/manifests.yaml": ""},
		"selects 2 of the 2":       {"config/manager/agent.yaml": strings.ReplaceAll(base["config/manager/manager.yaml"], "controller-manager", "agent")},
		"several Services":         {"config/webhook/service.yaml": "apiVersion: v1\nkind: Service\nmetadata: {name: a}\n---\napiVersion: v1\nkind: Service\nmetadata: {name: b}\n"},
		"Kubernetes refuses":       {"PROJECT": `projectName: "a\" }}"`},
		"not the one that init":    {componentDir + "/rbac.yaml": "# Ours.\n"},
	} {
		if tree, _ := setUp(t, changes); tree.Err() == nil || !strings.Contains(tree.Commit().Error(), want) {
			t.Errorf("got the error %v, want %q", tree.Err(), want)
		}
	}
}
