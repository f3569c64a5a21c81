package kubebuilder

import (
	"path"
	"regexp"
	"slices"

	goyaml "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"
)

var (
	certificateVolume = regexp.MustCompile(`--webhook-cert-path|k8s-webhook-server/serving-certs|webhook-server-cert`)
	// containerLists matches the name of a list that may refer to the certificate, or a JSON patch's path to it or to its item.
	containerLists = regexp.MustCompile(`(^|/)(args|volumes|volumeMounts)(/-|/\d+)?$`)
	volumePosition = regexp.MustCompile(`(?m)^[^#\n]*/(volumes|volumeMounts)/\d`)
)

// webhookPatch returns the name of the patch that mounts the certificate.
func (p *project) webhookPatch() string { return path.Dir(p.overlay) + "/manager_webhook_patch.yaml" }

// removeCertificateVolume takes the certificate's argument, volume and mount out of the manager's patch.
func (p *project) removeCertificateVolume() {
	// The volume and its mount share a name, and either may have been changed so that nothing else shows what it is.
	volumeNames := map[string]bool{}
	isCertificates := func(entry *goyaml.Node) bool {
		var volume struct{ Name string }
		_ = entry.Decode(&volume)        // An argument has no name.
		text, _ := goyaml.Marshal(entry) // It has just been parsed.
		matches := certificateVolume.Match(text)
		if matches && volume.Name != "" {
			volumeNames[volume.Name] = true
		}
		return matches || volumeNames[volume.Name]
	}
	var operation struct {
		Path  string
		Value goyaml.Node
	}
	drop := func(key string, item *goyaml.Node) bool {
		switch key {
		case "": // An operation of a JSON patch goes if all that it adds does.
			operation.Path, operation.Value = "", goyaml.Node{}
			if item.Decode(&operation) != nil || !containerLists.MatchString(operation.Path) {
				return false
			}
			if added := operation.Value.Content; operation.Value.Kind == goyaml.SequenceNode {
				return len(added) > 0 && !slices.ContainsFunc(added, func(entry *goyaml.Node) bool { return !isCertificates(entry) })
			}
			return isCertificates(&operation.Value)
		case "value":
			key = operation.Path
		}
		return containerLists.MatchString(key) && isCertificates(item)
	}
	// The second pass finds an entry that comes before the one which gives its name away.
	p.removeFrom(p.webhookPatch(), drop)
	p.removeFrom(p.webhookPatch(), drop)
	if len(volumeNames) > 0 {
		p.settleVolumePositions()
	}
}

// settleVolumePositions deals with the patches that refer to a volume by its position, which has just changed.
func (p *project) settleVolumePositions() {
	// operator-sdk's scaffold takes the same volume and mount out for OLM.
	p.removeFrom("config/manifests/kustomization.yaml", func(key string, item *goyaml.Node) bool {
		var inline struct{ Patch string }
		var operations []struct{ Op, Path string }
		if key != "patches" && key != "patchesJson6902" || item.Decode(&inline) != nil || yaml.Unmarshal([]byte(inline.Patch), &operations) != nil {
			return false
		}
		removes := func(i int, list string) bool {
			return operations[i].Op == "remove" && path.Base(path.Dir(operations[i].Path)) == list
		}
		return len(operations) == 2 && removes(0, "volumeMounts") && removes(1, "volumes")
	})
	p.leave("The certificate's volume is gone, and these files refer to a volume or a mount by its position. Correct or remove those patches", p.filesMatching(volumePosition))
}
