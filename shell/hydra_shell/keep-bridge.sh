#!/bin/bash
# Runs a bridge again, on the same stdio, until it exits cleanly: Claude Code never restarts an MCP server.
#
#   keep-bridge.sh COMMAND...

bridge='' quick_deaths=0 command=("$@")
trap 'kill "$bridge" 2>/dev/null; exit 0' HUP INT TERM

while kill -0 "$PPID" 2>/dev/null; do
  # Hydra may have been installed somewhere else since the launch. Each daemon says where it is.
  if [[ $2:$3:$4 == -I:-m:hydra_daemon* && -s ${0%/*}/python ]]; then command[0]=$(<"${0%/*}/python"); fi
  began=$SECONDS
  "${command[@]}" <&0 &
  bridge=$!
  wait "$bridge" && exit
  if ((SECONDS - began > 2)); then quick_deaths=0; else ((quick_deaths += 1)); fi
  if ((quick_deaths > 10)); then sleep 5; else sleep 0.2; fi
done
