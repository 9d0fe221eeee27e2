#!/bin/bash
# Runs a bridge, and starts it again on the same stdio whenever it dies, for as long as the agent lives.
# Claude Code never restarts an MCP server itself.
#
#   keep-bridge.sh COMMAND...

bridge='' quick_exits=0 command=("$@")
[[ $2:$3:$4 == -I:-m:hydra_daemon* ]] && is_bundled=1 || is_bundled=''
trap 'kill "$bridge" 2>/dev/null; exit 0' HUP INT TERM

while kill -0 "$PPID" 2>/dev/null; do
  # Hydra may have been moved or upgraded since the launch. Each daemon rewrites this script and the file `python`.
  if [[ $is_bundled && -s ${0%/*}/python ]]; then
    command=("$(<"${0%/*}/python")" -I -m hydra_daemon bridge)
    [[ $6 == --courier ]] && command+=(--courier)
  fi
  began=$SECONDS
  "${command[@]}" <&0 &
  bridge=$!
  # The bundled bridge exits 0 only when it is done. The Node bridge does so after a signal too.
  wait "$bridge" && [[ $is_bundled ]] && exit
  if ((SECONDS - began > 2)); then quick_exits=0; else ((quick_exits += 1)); fi
  if ((quick_exits > 10)); then sleep 5; else sleep 0.2; fi
done
