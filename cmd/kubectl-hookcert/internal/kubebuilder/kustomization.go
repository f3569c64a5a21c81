package kubebuilder

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// kustomization has the fields that say what a kustomization is built from.
type kustomization struct {
	Resources, Bases, Components []string
	// PatchesStrategicMerge are paths, or the patches themselves.
	PatchesStrategicMerge    []string
	Patches, PatchesJSON6902 []patch
	NamePrefix               string
}

// patch is in the file Path, or is the text Patch.
type patch struct {
	Path, Patch string
	Target      struct{ Kind, Name string }
}

var kustomizationNames = []string{"kustomization.yaml", "kustomization.yml"}

// readKustomization returns the kustomization in a file, with every kind of resource in Resources
// and of patch in Patches. Its paths start at the project's root. It is empty if there is no such file.
func (p *project) readKustomization(name string) (kustomization, error) {
	var k kustomization
	err := yaml.Unmarshal([]byte(p.tree.Read(name)), &k)
	k.Resources, k.Patches = slices.Concat(k.Resources, k.Bases, k.Components), append(k.Patches, k.PatchesJSON6902...)
	for _, item := range k.PatchesStrategicMerge {
		if strings.Contains(item, "\n") {
			k.Patches = append(k.Patches, patch{Patch: item})
		} else {
			k.Patches = append(k.Patches, patch{Path: item})
		}
	}
	for i, resource := range k.Resources {
		k.Resources[i] = path.Join(path.Dir(name), resource)
	}
	for i, item := range k.Patches {
		if item.Path != "" {
			k.Patches[i].Path = path.Join(path.Dir(name), item.Path)
		}
	}
	return k, err
}

// uses reports whether the kustomization lists that file or directory itself.
func (k kustomization) uses(name string) bool {
	return slices.Contains(k.Resources, name) || slices.ContainsFunc(k.Patches, func(item patch) bool { return item.Path == name })
}

// inputs are the files of objects and the patches that kustomizations are built from.
type inputs struct {
	files []string
	// patches have both a Path, which may be their kustomization's, and their text.
	patches []patch
}

// inputsOf follows the kustomizations in dirs through those that they list. It leaves out what is outside the project.
func (p *project) inputsOf(dirs ...string) (in inputs) {
	for i := 0; i < len(dirs); i++ {
		for _, base := range kustomizationNames {
			name := path.Join(dirs[i], base)
			k, err := p.readKustomization(name)
			if err != nil {
				p.tree.Failf("%s: %w", name, err)
			}
			for _, resource := range k.Resources {
				switch {
				case !fs.ValidPath(resource), slices.Contains(dirs, resource):
				case slices.Contains([]string{".yaml", ".yml", ".json"}, path.Ext(resource)):
					in.files = append(in.files, resource)
				default:
					dirs = append(dirs, resource)
				}
			}
			for _, item := range k.Patches {
				if item.Path == "" {
					item.Path = name
				} else if fs.ValidPath(item.Path) {
					item.Patch = p.tree.Read(item.Path)
				}
				in.patches = append(in.patches, item)
			}
		}
	}
	return in
}
