#!/bin/sh
# Installs those of the named programs that are missing, with apt or Homebrew.
# postgres-18 is a second Postgres, for the tests of what older ones lack.
set -eu

has() {
	command -v "$1" >/dev/null && return
	[ "$1" = postgres ] || return 1
	for path in /usr/lib/postgresql/*/bin/postgres /opt/homebrew/opt/postgresql*/bin/postgres \
		/usr/local/opt/postgresql*/bin/postgres /usr/pgsql-*/bin/postgres; do
		[ -x "$path" ] && return
	done
	return 1
}

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# It goes where any user can run it, as the tests do not run Postgres as root.
link_postgres_18() {
	home=/usr/lib/postgresql/18
	if [ ! -x "$home/bin/postgres" ]; then
		home=/usr/local/lib/postgres-18
		if ! micromamba=$(command -v micromamba); then
			echo "Please install micromamba, or link postgres-18 on PATH to the postgres of that version." >&2
			exit 1
		fi
		echo "Installing with micromamba: postgresql 18"
		as_root "$micromamba" create --yes --quiet --prefix "$home" --channel conda-forge postgresql=18 >/dev/null
	fi
	as_root ln -sf "$home/bin/postgres" /usr/local/bin/postgres-18
}

debian= homebrew=
for program; do
	has "$program" && continue
	case $program in
	postgres) debian="$debian postgresql" homebrew="$homebrew postgresql@17" ;;
	postgres-18) link_postgres_18 ;;
	redis-server) debian="$debian redis-server" homebrew="$homebrew redis" ;;
	foreman) debian="$debian ruby-foreman" homebrew="$homebrew foreman" ;;
	promtool) debian="$debian prometheus" homebrew="$homebrew prometheus" ;;
	systemd-analyze) debian="$debian systemd" ;;
	cc) debian="$debian gcc libc6-dev" ;; # for the race detector
	*) debian="$debian $program" homebrew="$homebrew $program" ;;
	esac
done
[ -n "$debian" ] || exit 0

if command -v apt-get >/dev/null; then
	sudo=
	[ "$(id -u)" = 0 ] || sudo=sudo
	if ! command -v "${sudo:-apt-get}" >/dev/null; then
		echo "Missing packages, and no sudo. As root, run: apt-get install$debian" >&2
		exit 1
	fi
	echo "Installing with apt:$debian"
	$sudo apt-get update -qq
	# shellcheck disable=SC2086
	$sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $debian >/dev/null
elif command -v brew >/dev/null; then
	echo "Installing with Homebrew:$homebrew"
	# shellcheck disable=SC2086
	brew install $homebrew
else
	echo "Found neither apt nor Homebrew. Please install:$debian" >&2
	exit 1
fi
