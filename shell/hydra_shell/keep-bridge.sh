#!/bin/bash
# Runs a bridge again, on the same stdio, for as long as the agent wants it: Claude Code never restarts an MCP server.
#
#   keep-bridge.sh COMMAND...

bridge='' quick_deaths=0 command=("$@")
[[ $2:$3:$4 == -I:-m:hydra_daemon* ]] && is_bundled=1 || is_bundled=''
trap 'kill "$bridge" 2>/dev/null; exit 0' HUP INT TERM

while kill -0 "$PPID" 2>/dev/null; do
  # Hydra may have been installed somewhere else since the launch. Each daemon says where it is.
  if [[ $is_bundled && -s ${0%/*}/python ]]; then command[0]=$(<"${0%/*}/python"); fi
  began=$SECONDS
  "${command[@]}" <&0 &
  bridge=$!
  # The bundled bridge exits 0 only when it is done. The Node bridge does so after a signal too.
  wait "$bridge" && [[ $is_bundled ]] && exit
  if ((SECONDS - began > 2)); then quick_deaths=0; else ((quick_deaths += 1)); fi
  if ((quick_deaths > 10)); then sleep 5; else sleep 0.2; fi
done
