#!/usr/bin/env bash
# Installs prometheus and promtool into .cache/bin: links to those on PATH, or
# else Debian's or Ubuntu's packages, unpacked so that no service starts.
set -euo pipefail

cache=$(cd "$(dirname "$0")/.." && pwd)/.cache
bin=$cache/bin
debs=$cache/prometheus

unpack() {
	command -v apt-get >/dev/null || return
	# Package lists of its own need no root, and leave the machine's alone.
	local apt=(apt-get -qq -o "Dir::State::Lists=$debs/lists" -o "Dir::Cache=$debs/apt" -o APT::Sandbox::User="$(id -un)")
	mkdir -p "$debs/lists/partial" "$debs/apt" && cd "$debs" || return
	apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$1" 2>/dev/null ||
		{ "${apt[@]}" update && "${apt[@]}" download "$1"; } || return
	dpkg -x "$1"_*.deb . && rm -rf "$1"_*.deb lists apt
}

mkdir -p "$bin"
# In later releases promtool is a package of its own; in earlier ones the first brings both.
for program in prometheus promtool; do
	if [[ -x $bin/$program ]]; then
		continue
	elif path=$(command -v "$program"); then
		ln -sf "$path" "$bin/$program"
		continue
	fi
	echo "Installing $program into .cache/bin" >&2
	if [[ ! -x $debs/usr/bin/$program ]] && ! (unpack "$program"); then
		echo "$0: cannot get $program with apt-get; install it from https://prometheus.io/download/ and put it on PATH" >&2
		exit 1
	fi
	ln -sf "../prometheus/usr/bin/$program" "$bin/$program"
done
