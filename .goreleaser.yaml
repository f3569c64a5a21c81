# The plugin's archives. The go command records the tag in each binary, for kubectl hookcert version.
version: 2
project_name: kubectl-hookcert
dist: .cache/dist

before:
  hooks: [hack/install.sh govulncheck]

builds:
- main: ./cmd/kubectl-hookcert
  env: [CGO_ENABLED=0]
  flags: [-trimpath]
  ldflags: [-w] # govulncheck needs the symbol table, which -s would remove.
  mod_timestamp: "{{ .CommitTimestamp }}"
  goos: [linux, darwin, windows]
  goarch: [amd64, arm64]
  hooks:
    post:
    - cmd: .cache/bin/govulncheck -mode=binary "{{ .Path }}"
      output: true

archives:
- files: [README.md]
  format_overrides:
  - goos: windows
    formats: [zip]

checksum:
  name_template: checksums.txt
  algorithm: sha256

changelog:
  disable: true

release:
  draft: true
