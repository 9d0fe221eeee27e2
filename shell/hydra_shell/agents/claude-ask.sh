# shellcheck shell=bash disable=SC2154 # hook.sh sources this, and has set the variables
# Leaves the agent's question in a file, waits for an answer in another, and prints that for the agent.
# None of this needs the daemon. The daemon's side is agents/claude/questions.py.
#
#   questions/KEY.ask      the hook's payload
#   questions/KEY.bell     a pipe that is open for as long as this waits. A line in it says to look again
#   questions/KEY.answer   a line that says who settled it and how, and a line for the agent. It is made by a
#                          link, which fails if it exists, so the first to settle the question wins

question=questions/$life-$$-$RANDOM

# Settles the question: $1 is the line that says how, and $2 the line for the agent. Fails if the question was
# settled already. If the answer cannot be written, as on a full disk, the agent is still told.
settle() {
  printf '%s\n' "$1" "$2" >"$question.own" && ln "$question.own" "$question.answer" 2>/dev/null && return
  [[ -e $question.answer ]] && return 1
  [[ $2 ]] && echo "$2"
  exit 0
}

# A terminal that was left attached, and has had no key for ten minutes, does not count.
someone_is_attached() {
  local latest
  latest=$("$(<tmux-path)" -N -S ../../tmux.sock list-clients -t "=${PWD##*/}" -F '#{client_activity}' 2>/dev/null)
  [[ $latest ]] && (($(date +%s) - $(sort -n <<<"$latest" | tail -n 1) < 600))
}

# Nothing tells a hook of a Yes in the pane, but the agent's status moves on.
was_answered_in_the_pane() {
  local status=${CLAUDE_CONFIG_DIR:-$HOME/.claude}/sessions/$HYDRA_AGENT_PID.json
  [[ $status -nt $question.ask && $(<"$status") =~ \"status\":\ *\"(busy|idle|shell)\" ]]
}

mkdir -p questions && mkfifo "$question.bell" && exec 4<>"$question.bell" || exit 0
trap 'exec 4<&-; rm -f "$question.bell" "$question.own"; echo $$ >activity' EXIT
printf '%s' "$payload$rest" >"$question.own" && mv "$question.own" "$question.ask" || exit 0
echo $$ >activity

# For a subagent's question or a form, the pane shows no dialog while this hook waits. So such a question is
# withdrawn when a person is attached, and the dialog then appears.
time_limit=0 began=$SECONDS hides_dialog=$of_subagent
[[ $event == Elicitation ]] && hides_dialog=1
[[ -s answer-within ]] && time_limit=$(<answer-within)
until [[ -e $question.answer ]]; do
  kill -0 "$HYDRA_AGENT_PID" 2>/dev/null || exit 0
  remaining=$((time_limit ? time_limit - (SECONDS - began) : 10))
  if [[ $hides_dialog ]] && someone_is_attached; then
    settle '{"v":1,"withdrawn":"it was left to the person at the pane"}' ''
  elif [[ ! $hides_dialog ]] && was_answered_in_the_pane; then
    exit 0
  elif ((remaining < 0)); then
    settle '{"v":1,"by":"hydra","answer":"deny: nobody answered in time"}' "$(print_denial)" && note_denial
  else
    read -r -t $((remaining < 10 ? remaining + 1 : 10)) -u 4 _
  fi
done
{ read -r _; IFS='' read -r decision; } <"$question.answer"
[[ $decision ]] && printf '%s\n' "$decision"
exit 0
