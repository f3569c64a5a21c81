#!/usr/bin/env bash
# Usage: hack/compile-dependencies.sh PATTERN [BUILD_FLAG...]
#
# Compiles the packages that match PATTERN in the module test, and all that their tests import,
# and reports the progress. With an empty build cache that takes minutes, in which `go test`
# would print nothing and, under -p 1, compile only one package at a time.
set -euo pipefail
cd "$(dirname "$0")/../test"

listing=$(go list -deps -test -f '{{if and .GoFiles (not .ForTest) (ne .Name "main")}}{{.ImportPath}}{{end}}' "${@:2}" "$1")
mapfile -t packages <<<"$listing"

# go build -v prints the import path of each package that is not in the cache.
count=0
go build -v "${@:2}" "${packages[@]}" 2>&1 | while IFS= read -r line; do
	if [[ $line == *[[:space:]]* ]]; then
		echo "$line" >&2
	elif ((++count % 100 == 0)); then
		echo "Compiled $count of up to ${#packages[@]} packages."
	fi
done
