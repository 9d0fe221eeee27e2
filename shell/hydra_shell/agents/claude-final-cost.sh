#!/bin/bash
# Notes the final cost of a conversation that the agent has left: the one of the last reading, if that life took it.
# The status line can miss the last replies, but Claude Code writes its total to the transcript as it leaves.
#
#   final-cost.sh LIFE

cd -- "${0%/*}" && read -r life conversation _ <reading && [[ $life == "$1" ]] || exit 0
# shellcheck source=/dev/null
source ./settings.sh
pattern='"totalCostUSD":([0-9.eE+-]+)'
# shellcheck disable=SC2154 # settings.sh sets it
for transcript in "$claude_home"/projects/*/"$conversation".jsonl; do
  [[ $(tail -n 50 "$transcript" | grep -a '^{"type":"cost-state"' | tail -n 1) =~ $pattern ]] &&
    printf '\n1 %s %s %s final\n' "$life" "$conversation" "${BASH_REMATCH[1]}" >>costs
done
