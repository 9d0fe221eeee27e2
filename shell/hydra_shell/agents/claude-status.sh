#!/bin/bash
# Claude Code tells the cost only to its status line. So this script is the status line: it records the cost,
# and then runs the user's own status line, COMMAND.
#
#   status.sh [COMMAND]      with the session's JSON on standard input

folder=${0%/*}
IFS='' read -r -d '' payload

# Sets `value` to the first group of the pattern $1 in the payload, or to - if there is no match.
value_of() {
  value=-
  [[ $payload =~ $1 ]] && value=${BASH_REMATCH[1]}
}

# A reading is the life, the conversation, its cost and the context's percentage. One that differs from the
# last, which is in the file `reading`, is appended to `costs`. The daemon's agents/claude/costs.py adds them
# up.
note_reading() {
  local reading=$HYDRA_LIFE before='' pattern
  for pattern in '"session_id": *"([^" ]+)"' '"total_cost_usd": *([0-9.eE+-]+)' '"used_percentage": *([0-9.]+), *"remaining'; do
    value_of "$pattern"
    reading+=" $value"
  done
  value_of '"effort": *\{"level": *"([a-z]+)"' && echo "$value" >"$folder/left-effort"
  [[ -e $folder/reading ]] && read -r before <"$folder/reading"
  [[ $reading == "$before" ]] && return
  [[ $before && ${before% * *} != "${reading% * *}" ]] && "$BASH" "$folder/final-cost.sh" "$HYDRA_LIFE" wait
  # The next run may end this one at any point, so `reading` is written last: what is not in it is done again.
  printf '\n1 %s\n' "$reading" >>"$folder/costs" && echo $$ >"$folder/activity" && echo "$reading" >"$folder/reading"
}

mask=$(umask)
umask 077
{ note_reading; : >"$folder/metered"; } 2>/dev/null
umask "$mask"
[[ $1 ]] && exec "$BASH" -c "$1" <<<"${payload%$'\n'}"
exit 0
