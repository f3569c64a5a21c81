#!/usr/bin/env bash
# Installs the named programs into .cache/bin, unless KUBEBUILDER_ASSETS has them or the
# pinned version is already there. Kubernetes' own programs come from conda-forge if
# micromamba is on PATH, and otherwise from their releases. Go builds all the others.
#
# With `--kubernetes 1.22` as the first arguments, it installs that version of
# Kubernetes' programs into .cache/kubernetes/1.22 instead.
# The tests use such a directory when KUBEBUILDER_ASSETS names it.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
cache=$root/.cache
bin=$cache/bin
assets=${KUBEBUILDER_ASSETS:-}

# default_kubernetes is the latest release that conda-forge has. tools/kubernetes builds source_kubernetes.
default_kubernetes=1.34.3
source_kubernetes=$(awk '$1 == "k8s.io/kubernetes" { print substr($2, 2) }' "$root/tools/kubernetes/go.mod")
kubernetes_releases=(1.22.4 1.25.3 1.29.4 1.30.3 1.31.4 "$default_kubernetes" "$source_kubernetes")
kubernetes=$default_kubernetes

declare -A go_packages=(
	[actionlint]=github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
	[apidiff]=golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f
	[controller-gen]=sigs.k8s.io/controller-tools/cmd/controller-gen@v0.23.0
	[golangci-lint]=github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.16.0
	[govulncheck]=golang.org/x/vuln/cmd/govulncheck@v1.11.0
	[helm]=helm.sh/helm/v4/cmd/helm@v4.3.3
	[helm3]=helm.sh/helm/v3/cmd/helm@v3.22.2
	[kubebuilder]=sigs.k8s.io/kubebuilder/v4@v4.16.0
	[kustomize]=sigs.k8s.io/kustomize/kustomize/v5@v5.8.3
	[operator-sdk]=github.com/operator-framework/operator-sdk/cmd/operator-sdk@v1.42.3
	[setup-envtest]=sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3
)

exit_with_usage() {
	echo "$0: $1" >&2
	exit 2
}

# select_kubernetes MINOR PROGRAM...
select_kubernetes() {
	local minor=$1 program release
	for program in "${@:2}"; do
		[[ $program == kube-* || $program == kubelet ]] || exit_with_usage "--kubernetes applies only to Kubernetes' servers, not to $program"
	done
	for release in "${kubernetes_releases[@]}"; do
		if [[ ${release%.*} == "$minor" ]]; then
			kubernetes=$release bin=$cache/kubernetes/$minor assets=
			return
		fi
	done
	exit_with_usage "--kubernetes takes one of ${kubernetes_releases[*]%.*}, not '$minor'"
}

# print_version PROGRAM identifies the build to install. It includes Go's minor version for
# a Go package, because a linter or generator cannot load code for a later Go than its own.
print_version() {
	case $1 in
	etcd) awk '$1 == "go.etcd.io/etcd/server/v3" { print $2 }' "$root/tools/go.mod" ;;
	kube-* | kubelet | kubectl) echo "v$kubernetes" ;;
	*)
		[[ -n ${go_packages[$1]:-} ]] || exit_with_usage "unknown program $1"
		echo "${go_packages[$1]#*@} for $(go env GOVERSION | cut -d. -f1,2)"
		;;
	esac
}

install_from_go() {
	local directory=$cache/go/$1 flags=()
	[[ $1 != operator-sdk ]] || flags=(-tags containers_image_openpgp)
	GOBIN=$directory go install "${flags[@]}" "${go_packages[$1]}"
	mv "$directory"/* "$bin/$1"
}

install_from_conda() {
	local package=kubernetes-server
	[[ $1 != kubectl ]] || package=kubernetes-client
	local prefix=$cache/conda/$package-$kubernetes
	if [[ ! -x $prefix/bin/$1 ]]; then
		micromamba create --yes --quiet --root-prefix "$cache/conda/root" --prefix "$prefix" \
			--override-channels --channel conda-forge "$package=$kubernetes"
	fi
	ln --symbolic --relative "$prefix/bin/$1" "$bin/$1"
}

install_from_envtest() {
	"$0" setup-envtest
	local directory
	directory=$("$cache/bin/setup-envtest" use "${kubernetes%.*}.x" --bin-dir "$cache/envtest" --print path)
	ln --symbolic "$directory/$1" "$bin/$1"
}

# setup-envtest has no kube-controller-manager. Kubernetes releases it for Linux only.
install_from_release() {
	local url
	url=https://dl.k8s.io/release/v$kubernetes/bin/$(go env GOOS)/$(go env GOARCH)/$1
	curl --fail --silent --show-error --location --output "$bin/$1.part" "$url"
	echo "$(curl --fail --silent --show-error --location "$url.sha256")  $bin/$1.part" | sha256sum --check --quiet
	chmod +x "$bin/$1.part"
	mv "$bin/$1.part" "$bin/$1"
}

install_from_source() {
	local minor=${kubernetes#*.} package=k8s.io/component-base/version
	go build -C "$root/tools/kubernetes" -o "$bin/$1" \
		-ldflags "-X $package.gitVersion=v$kubernetes -X $package.gitMajor=1 -X $package.gitMinor=${minor%.*}" "k8s.io/kubernetes/cmd/$1"
}

install_program() {
	if [[ -n ${go_packages[$1]:-} ]]; then
		install_from_go "$1"
	elif [[ $1 == etcd ]]; then
		# conda-forge's etcd is too old to stream lists, which client-go would hide by falling back.
		go build -C "$root/tools" -o "$bin/etcd" go.etcd.io/etcd/server/v3
	elif [[ $kubernetes == "$source_kubernetes" ]]; then
		install_from_source "$1"
	elif command -v micromamba >/dev/null; then
		install_from_conda "$1"
	elif [[ $1 == kube-controller-manager ]]; then
		install_from_release "$1"
	else
		install_from_envtest "$1"
	fi
}

if [[ ${1:-} == --kubernetes ]]; then
	select_kubernetes "${2:-}" "${@:3}"
	shift 2
fi

mkdir -p "$bin"
for program in "$@"; do
	version=$(print_version "$program")
	version_file=$bin/.$program.version
	if [[ -n $assets && -x $assets/$program ]] || [[ -x $bin/$program && -f $version_file && $(<"$version_file") == "$version" ]]; then
		continue
	fi
	echo "Installing $program $version into ${bin#"$root"/}" >&2
	rm -f "$bin/$program"
	install_program "$program"
	echo "$version" >"$version_file"
done
