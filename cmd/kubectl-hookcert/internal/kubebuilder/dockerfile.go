package kubebuilder

import (
	"fmt"
	"go/version"
	"path"
	"regexp"
	"strings"
)

// minimumGoVersion is the go line of the library's go.mod, to which go mod tidy raises a project's.
const minimumGoVersion = "1.27.0"

var (
	goDirective    = regexp.MustCompile(`(?m)^go +(\d+\.\d+\S*)`)
	dockerfileName = regexp.MustCompile(`^(Dockerfile|Containerfile)($|\.)|\.Dockerfile$`)
	// goImage matches an instruction with a golang image, or with the usual argument for its tag.
	// The groups are the text before the version, the version, and the rest of the image reference.
	goImage = regexp.MustCompile(`^(\s*(?:(?i:FROM|ARG)\s(?:.*[\s=/"'])?golang:|(?i:ARG)\s+GO(?:LANG)?_VERSION=["']?))(\d+\.\d+(?:\.\d+)?)([^\s"']*)`)
	// goVersionUse matches a word that expands that argument. The groups are the text before and after it.
	goVersionUse = regexp.MustCompile(`([^\s"']*)\$\{?GO(?:LANG)?_VERSION\}?([^\s"']*)`)
	// goCommand matches an instruction that needs a Go toolchain.
	goCommand = regexp.MustCompile(`(?m)^[^#\n]*\bgo (build|install|mod) `)
)

// updateGoVersions raises each golang image that is older than the go line that go.mod has once it requires the library.
// The go command of an older image rejects the module. What it cannot raise becomes a manual step.
// It must run before go.mod is changed.
func (p *project) updateGoVersions() {
	required := minimumGoVersion
	raisesGoLine := true
	if match := goDirective.FindStringSubmatch(p.tree.Read("go.mod")); match != nil && !isOlderGo(match[1], required) {
		required = match[1]
		raisesGoLine = false
	}
	if workspace := goDirective.FindStringSubmatch(p.tree.Read("go.work")); workspace != nil && isOlderGo(workspace[1], required) {
		p.left = append(p.left, fmt.Sprintf("Run go work use, because go.mod needs Go %s and go.work has %s.", required, workspace[1]))
	}
	for _, name := range p.tree.ListFunc(".", func(name string) bool { return dockerfileName.MatchString(path.Base(name)) }) {
		if p.isInNestedModule(name) || strings.Contains("/"+name, "/testdata/") {
			continue
		}
		p.updateGoImages(name, required)
		// The Go version of any other image is unknown, so only the run that raises the go line reports it.
		if text := p.tree.Read(name); raisesGoLine && goCommand.MatchString(text) && !strings.Contains(text, "golang") {
			p.left = append(p.left, fmt.Sprintf("%s: build with an image that has Go %s or later.", name, required))
		}
	}
}

func isOlderGo(a, b string) bool { return version.Compare("go"+a, "go"+b) < 0 }

func (p *project) isInNestedModule(name string) bool {
	dir := path.Dir(name)
	return dir != "." && (p.tree.Has(dir+"/go.mod") || p.isInNestedModule(dir))
}

// updateGoImages raises the golang images in the Dockerfile name to the Go version required.
func (p *project) updateGoImages(name, required string) {
	text := p.tree.Read(name)
	lines := strings.SplitAfter(text, "\n")
	for i, line := range lines {
		match := goImage.FindStringSubmatch(line)
		if match == nil || satisfiesGoVersion(match[2], required) {
			continue
		}
		before, current := match[1], match[2]
		canRaise := isPortableVariant(match[3])
		if !strings.HasSuffix(before, "golang:") {
			for _, use := range goVersionUse.FindAllStringSubmatch(text, -1) {
				canRaise = canRaise && strings.HasSuffix(use[1], "golang:") && isPortableVariant(use[2])
			}
		}
		if canRaise {
			lines[i] = before + trimPatchVersion(required) + line[len(before)+len(current):]
		} else {
			p.left = append(p.left, fmt.Sprintf("%s:%d: replace Go %s with %s or later, and update the image's digest or distribution with it.", name, i+1, current, required))
		}
	}
	p.tree.Write(name, strings.Join(lines, ""))
}

// isPortableVariant reports whether the text after the version in an image reference suits every version of Go.
// A digest would keep the old image, and a distribution's release may have no image for a later Go.
func isPortableVariant(variant string) bool { return variant == "" || variant == "-alpine" }

// satisfiesGoVersion reports whether an image with the version tag can build a module that needs required.
// A tag with no patch number has the latest patch release.
func satisfiesGoVersion(tag, required string) bool {
	if tag == trimPatchVersion(tag) {
		required = trimPatchVersion(required)
	}
	return !isOlderGo(tag, required)
}

// trimPatchVersion returns 1.27 for 1.27.3.
func trimPatchVersion(goVersion string) string {
	return strings.TrimPrefix(version.Lang("go"+goVersion), "go")
}
