#!/bin/bash
# Appends to `costs` the final cost of a conversation that the agent has left. The status line can miss the
# last replies, but Claude Code writes its total to the transcript as it leaves.
#
#   final-cost.sh LIFE [wait]
#
# The conversation is the one in the status line's last reading. Nothing is done unless LIFE took it.
# An agent that lives on in another conversation writes the total a moment later, and `wait` waits for that.

cd -- "${0%/*}" && read -r life conversation _ <reading && [[ $life == "$1" ]] || exit 0
# shellcheck source=/dev/null
source ./settings.sh

# Prints the transcript's last entry whose type matches the pattern $1.
last_entry() { tail -n 50 "$transcript" | grep -aE "\"type\":\"($1)\"" | tail -n 1; }

tries=0 pattern='^\{"type":"cost-state".*"totalCostUSD":([0-9.eE+-]+)'
[[ $2 == wait ]] && tries=40
# shellcheck disable=SC2154 # settings.sh sets it
for transcript in "$claude_home"/projects/*/"$conversation".jsonl; do
  while ((tries-- > 0)) && [[ $(last_entry 'user|assistant|cost-state') == *'"message":'* ]]; do sleep 0.05; done
  [[ $(last_entry cost-state) =~ $pattern ]] &&
    printf '\n1 %s %s %s final\n' "$life" "$conversation" "${BASH_REMATCH[1]}" >>costs
done
