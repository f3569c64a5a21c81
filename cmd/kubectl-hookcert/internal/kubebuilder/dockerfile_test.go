package kubebuilder

import (
	"cmp"
	"os"
	"strings"
	"testing"
)

func TestUpdateGoVersions(t *testing.T) {
	for name, c := range map[string]struct {
		// goLine defaults to 1.27.2, file to Dockerfile, and expected to text.
		goLine, file, text, expected, manualStep string
	}{
		"Scaffold":           {text: "# golang:1.20\nFROM golang:1.24 AS builder\nFROM scratch", expected: "# golang:1.20\nFROM golang:1.27 AS builder\nFROM scratch"},
		"RegistryAndFlag":    {text: "from --platform=$P example.com/golang:1.24.3-alpine\n", expected: "from --platform=$P example.com/golang:1.27-alpine\n"},
		"ImageArgument":      {file: "build/Containerfile", text: "ARG BUILDER=\"golang:1.26\"\n", expected: "ARG BUILDER=\"golang:1.27\"\n"},
		"VersionArgument":    {file: "Dockerfile.dev", text: "ARG GO_VERSION=1.9\nFROM golang:${GO_VERSION}\n", expected: "ARG GO_VERSION=1.27\nFROM golang:${GO_VERSION}\n"},
		"OlderPatch":         {text: "FROM golang:1.27.1\n", expected: "FROM golang:1.27\n"},
		"SameMinor":          {text: "FROM golang:1.27\n"},
		"Newer":              {text: "FROM golang:1.28.0-trixie\n"},
		"OtherImage":         {text: "FROM not-golang:1.2\n"},
		"NestedModule":       {file: "tools/image/Dockerfile", text: "FROM golang:1.24\n"},
		"Digest":             {text: "\nFROM golang:1.24@sha256:0a\n", manualStep: "Dockerfile:2: replace Go 1.24 with 1.27.2"},
		"Distribution":       {text: "FROM golang:1.24-bullseye\n", manualStep: "Dockerfile:1: replace Go 1.24"},
		"ArgumentAndDigest":  {text: "ARG GO_VERSION=1.24\nFROM golang:${GO_VERSION}@sha256:0a\n", manualStep: "Dockerfile:1: replace Go 1.24"},
		"ArgumentInURL":      {text: "ARG GO_VERSION=1.24.1\nRUN fetch go${GO_VERSION}.tar.gz\n", manualStep: "Dockerfile:1: replace Go 1.24.1"},
		"GoLineNotYetRaised": {goLine: "1.24.0", text: "FROM golang:1.24\n", expected: "FROM golang:1.27\n"},
		"UnknownBuilder":     {goLine: "1.24.0", text: "FROM go-toolset:9\nRUN go build .\n", manualStep: "Dockerfile: build with an image that has Go 1.27.0"},
		"UnversionedImage":   {goLine: "1.24.0", text: "FROM golang:alpine\nRUN go build .\n"},
		"Workspace":          {file: "go.work", text: "go 1.24\n", manualStep: "Run go work use"},
	} {
		t.Run(name, func(t *testing.T) {
			file := cmp.Or(c.file, "Dockerfile")
			tree, manualSteps := setUp(t, map[string]string{"go.mod": base["go.mod"] + "\ngo " + cmp.Or(c.goLine, "1.27.2") + "\n", "tools/go.mod": "module tools\n", file: c.text})
			if got, expected := tree.Read(file), cmp.Or(c.expected, c.text); got != expected || tree.Err() != nil {
				t.Errorf("%s is %q, expected %q; error %v", file, got, expected, tree.Err())
			}
			if !strings.Contains(manualSteps, c.manualStep) || c.manualStep == "" && manualSteps != "" {
				t.Errorf("the manual steps are %q, expected %q", manualSteps, c.manualStep)
			}
		})
	}
}

func TestMinimumGoVersion_EqualsGoMod(t *testing.T) {
	goMod, err := os.ReadFile("../../../../go.mod")
	if err != nil {
		t.Fatal(err)
	}
	if got := goDirective.Find(goMod); string(got) != "go "+minimumGoVersion {
		t.Errorf("go.mod has %q, and minimumGoVersion is %s", got, minimumGoVersion)
	}
}
