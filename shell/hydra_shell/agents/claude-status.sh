#!/bin/bash
# Claude Code's status line, which alone is told the cost. Notes that, and then runs the user's own.
#
#   status.sh [COMMAND]      with the session's JSON on standard input

folder=${0%/*}
IFS='' read -r -d '' payload

value_of() {
  value=-
  [[ $payload =~ $1 ]] && value=${BASH_REMATCH[1]}
}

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
  # The next run may end this one at any point, and does again whatever `reading` does not show as done.
  printf '\n1 %s\n' "$reading" >>"$folder/costs" && echo $$ >"$folder/activity" && echo "$reading" >"$folder/reading"
}

mask=$(umask)
umask 077
{ note_reading; : >"$folder/metered"; } 2>/dev/null
umask "$mask"
[[ $1 ]] && exec "$BASH" -c "$1" <<<"${payload%$'\n'}"
exit 0
