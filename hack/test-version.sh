#!/usr/bin/env bash
# Usage: hack/test-version.sh VERSION [ARGUMENT...]
#
# Runs `go test` with the arguments in the module test, on a version of Kubernetes
# such as 1.22. It shows what failed, what was skipped and why, and the totals, and
# keeps the whole output in .cache/versions. Each test that EXPECT names must pass,
# so that a renamed test cannot drop out of a selection unnoticed.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
version=${1:?name a version of Kubernetes, such as 1.22}
shift
# The tests get another KUBEBUILDER_ASSETS below, so these must be in .cache/bin.
KUBEBUILDER_ASSETS='' "$root/hack/install.sh" etcd kubectl
"$root/hack/install.sh" --kubernetes "$version" kube-apiserver kube-controller-manager

mkdir -p "$root/.cache/versions"
log=$root/.cache/versions/$version.log
echo "Testing on Kubernetes $version. The output goes to ${log#"$root"/}."
status=0
KUBEBUILDER_ASSETS=$root/.cache/kubernetes/$version go test -C "$root/test" -count 1 -v "$@" >"$log" 2>&1 || status=$?

# With -v, a line that starts with === names the test whose output follows.
awk -v version="$version" -v expect="${EXPECT:-}" -v status="$status" '
	/^=== / { test = $3; next }
	/^ *--- (PASS|FAIL|SKIP): / {
		count[$2]++
		result[$3] = $2
		if ($2 != "PASS:") printf "%s %s\n%s", $2, $3, output[$3]
		test = ""
		next
	}
	/^(ok +|FAIL)\t/ { print; next }
	/^(panic: |fatal error: )/ { test = "" }
	test != "" { output[test] = output[test] $0 "\n"; next }
	status != 0 { print }
	END {
		printf "Kubernetes %s: %d tests and subtests passed, %d failed, and %d were skipped.\n", version, count["PASS:"], count["FAIL:"], count["SKIP:"]
		for (i = split(expect, names); i > 0; i--) {
			if (result[names[i]] != "PASS:") { print names[i] " was expected to run and pass."; status = 1 }
		}
		exit status
	}' "$log"
