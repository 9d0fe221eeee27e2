#!/bin/bash
# Runs a command where the only network is loopback, so that a real agent can reach nothing but a mock.
#
#   offline.sh COMMAND...

fail() {
  echo "offline.sh: $1" >&2
  exit 1
}

(($#)) || fail 'give a command to run.'
PATH=$PATH:/usr/sbin:/sbin
command -v unshare >/dev/null || fail "this needs Linux's network namespaces and 'unshare' (util-linux)."
command -v ip >/dev/null || fail "'ip' is missing. Install it: 'sudo apt install iproute2'."

with_loopback=(sh -c 'ip link set lo up && exec "$@"' sh)
if unshare --net true 2>/dev/null; then
  exec unshare --net "${with_loopback[@]}" "$@"
fi

# Only root may raise the interface, so be root for that step, and then the caller again.
enter=(unshare --map-root-user --net "${with_loopback[@]}" unshare --map-user="$(id -u)" --map-group="$(id -g)")
refusal=$("${enter[@]}" true 2>&1) ||
  fail "cannot make a network namespace ($refusal). Run as root, or allow unprivileged user namespaces."
exec "${enter[@]}" "$@"
