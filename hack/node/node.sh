#!/usr/bin/env bash
# Runs a real one-node Kubernetes cluster, with no Docker and no registry.
#
# The node has network, mount, PID, UTS, IPC and cgroup namespaces of its own. It has
# no route out, changes no setting of the host, and ends by itself after 100 minutes.
# It needs root, Debian on amd64, micromamba, gcc and cgroup v1.
set -euo pipefail

kubernetes=1.34.3
here=$(cd "$(dirname "$0")" && pwd)
# dir holds the programs, the images and the state. Nodes with different directories can run side by side.
dir=${NODE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/hookcert-node}
state=$dir/state
# NODE_PROGRAMS may name a directory with another version of Kubernetes' servers.
programs=${NODE_PROGRAMS:-$dir/bin}
cgroup=hookcert-node-$(cksum <<<"$dir" | cut -d' ' -f1)

fail() {
	echo "$0: $*" >&2
	exit 1
}

# setup unpacks the programs into dir, unless they are there. Nothing is installed on the host.
setup() {
	[[ ! -f $dir/images/pause_1.tar ]] || return 0
	mkdir -p "$dir"/{bin,debs,images}
	cd "$dir"
	micromamba create --yes --quiet --prefix "$dir/k8s" --override-channels --channel conda-forge \
		kubernetes-server=$kubernetes kubernetes-client=$kubernetes etcd runc cni-plugins
	apt-get update -qq
	(cd debs && apt-get download -qq containerd iptables libip6tc2 libnftnl11 libnfnetlink0 libnetfilter-conntrack3)
	for package in debs/*.deb; do dpkg -x "$package" deb; done
	ln -sf "$dir"/k8s/bin/{etcd,kube*,runc} "$dir"/deb/usr/bin/{containerd,containerd-shim-runc-v2,ctr} bin/
	local lib=$dir/deb/usr/lib/x86_64-linux-gnu
	for name in ip{,6}tables{,-save,-restore}; do
		printf '#!/bin/sh\nLD_LIBRARY_PATH=%q XTABLES_LIBDIR=%q exec %q %s "$@"\n' \
			"$lib" "$lib/xtables" "$dir/deb/usr/sbin/xtables-nft-multi" "$name" >"bin/$name"
		chmod +x "bin/$name"
	done
	gcc -static -o pause "$here/pause.c"
	image pause:1 pause
}

# image NAME:TAG STATIC_BINARY makes an image of one file, which the next `up` imports.
image() {
	local file work
	file=$(basename "$2")
	work=$(mktemp -d)
	tar -C "$(dirname "$2")" --owner=0 --group=0 -cf "$work/layer.tar" "$file"
	printf '{"architecture":"amd64","os":"linux","config":{"User":"65532:65532","Entrypoint":["/%s"]},"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
		"$file" "$(sha256sum <"$work/layer.tar" | cut -c1-64)" >"$work/config.json"
	printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$1" >"$work/manifest.json"
	tar -C "$work" -cf "$dir/images/${1//[:\/]/_}.tar" manifest.json config.json layer.tar
	rm -r "$work"
}

# up starts init.sh in new namespaces, and in a new child of the caller's cgroup in every hierarchy.
up() {
	[[ $EUID == 0 ]] || fail "the node needs root"
	[[ -d /sys/fs/cgroup/memory ]] || fail "the node needs cgroup v1; use a cluster such as kind instead"
	down
	cd "$dir"
	rm -rf state
	mkdir -p state/{log,varlib,varlog,etc,etcwork}
	local parent
	for controller in cpu cpuacct cpuset memory devices freezer blkio pids systemd unified; do
		parent=/sys/fs/cgroup/$controller$(awk -F: -v c=$controller '$2==c || $2=="name="c || (c=="unified" && $1==0) {print $3}' /proc/self/cgroup)
		mkdir "$parent/$cgroup"
		echo "$parent/$cgroup" >>state/cgroups
		if [[ $controller == cpuset ]]; then
			for file in cpus mems; do cat "$parent/cpuset.$file" >"$parent/$cgroup/cpuset.$file"; done
		fi
	done
	setsid bash -c 'for d in $(cat state/cgroups); do echo $$ >$d/cgroup.procs; done; echo $$ >state/pid
		exec env -i unshare --net --mount --pid --uts --ipc --cgroup --fork --kill-child --mount-proc --propagation private "$0" "$PWD" "$@"' \
		"$here/init.sh" $kubernetes "$programs" >state/log/init 2>&1 </dev/null &
	for _ in $(seq 480); do
		[[ -f state/ready ]] && return
		sleep 0.5
	done
	fail "the node did not start; see $state/log"
}

# first_process prints the host's id of the node's first process, if the node runs.
first_process() {
	local pid
	pid=$(cat "$state/pid" 2>/dev/null) && grep -qsa init.sh "/proc/$pid/cmdline" && tr -d ' ' <"/proc/$pid/task/$pid/children"
}

# run COMMAND... runs a command inside the node, as the cluster's administrator.
run() {
	local pid
	pid=$(first_process) || fail "the node does not run"
	exec nsenter --target "$pid" --net --mount --pid --uts --ipc --cgroup --wdns="$PWD" \
		env -i HOME=/run/home PATH="$dir/bin:/usr/sbin:/usr/bin:/sbin:/bin" KUBECONFIG=/etc/kubernetes/super-admin.conf "$@"
}

# down ends the first process, which ends everything in the node and its mounts.
down() {
	local pid
	if pid=$(first_process); then
		kill -9 "$pid"
		for _ in $(seq 100); do [[ ! -d /proc/$(cat "$state/pid") ]] || sleep 0.3; done
	fi
	for path in $(cat "$state/cgroups" 2>/dev/null); do
		[[ ! -d $path ]] || find "$path" -depth -type d -exec rmdir {} \;
	done
	rm -f "$state/pid"
}

case ${1:-} in
setup | image | up | run | down) "$@" ;;
*)
	echo "usage: $0 setup | image NAME:TAG BINARY | up | run COMMAND... | down" >&2
	exit 2
	;;
esac
