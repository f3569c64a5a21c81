#!/usr/bin/env bash
# Holds the public packages to the last release, and to their record, api.txt.
#
# The record is for people. apidiff compares with the release's source, because
# its own format is binary and holds the recording machine's paths.
set -euo pipefail
cd "$(dirname "$0")/.."

release=d8a28e7
module=$(go list -m)
packages=(bootstrap webhookserver)
apidiff=$PWD/.cache/bin/apidiff

listing() {
	for package in "${packages[@]}"; do
		# Declarations are the lines of `go doc` that are not prose or comments.
		go doc -all "./$package" | grep -E $'^(package .* // import |const [(A-Z]|var [(A-Z]|func [(A-Z]|type [A-Z]|[})]$|\t[A-Z])' | tr -s ' '
		echo
	done
}

# compare COMMIT fails if the work tree breaks a program written against COMMIT. A program has one
# version of each dependency, so both sides are loaded with the versions in the test module.
compare() {
	local old=$PWD/.cache/api/$1 changes
	if [[ ! -d $old ]]; then
		mkdir -p "$old.part"
		git archive "$1" go.mod go.sum internal "${packages[@]}" | tar -x -C "$old.part"
		mv "$old.part" "$old"
	fi
	install -D -m 644 -t "$old/test" test/go.mod test/go.sum
	for package in "${packages[@]}"; do
		(cd "$old/test" && "$apidiff" -w "../$package.api" "$module/$package")
		changes=$(cd test && "$apidiff" -incompatible "$old/$package.api" "$module/$package")
		if [[ -n $changes ]]; then
			printf 'Package %s is incompatible with commit %s:\n%s\n' "$package" "$1" "$changes" >&2
			return 1
		fi
	done
}

if [[ $(git rev-parse --is-shallow-repository) == true ]]; then
	echo "The API check needs the history: run git fetch --unshallow." >&2
	exit 1
fi
compare "$release"
if [[ ${1:-} == --record ]]; then
	listing >api.txt
elif ! listing | diff -u api.txt -; then
	echo "The API has grown. What is exported stays permanently; if that is meant, run make api-record." >&2
	exit 1
fi
