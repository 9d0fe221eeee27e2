# shellcheck shell=bash disable=SC2154 # hook.sh sources this, and has set the variables
# Leaves the agent's question in a file, and waits for an answer in another. Neither needs the daemon.
#
#   questions/KEY.ask      the hook's payload
#   questions/KEY.bell     a pipe that is open for as long as this waits. A line in it says to look again
#   questions/KEY.answer   a line that says who settled it and how, and a line for the agent. It is made by a
#                          link, which fails if it exists, so the first to settle the question wins

question=questions/$life-$$-$RANDOM

settle() {
  printf '%s\n' "$1" "$2" >"$question.own" && ln "$question.own" "$question.answer" 2>/dev/null
}

someone_is_attached() {
  [[ $("$(<tmux-path)" -N -S ../../tmux.sock display -p -t "=${PWD##*/}:" '#{session_attached}' 2>/dev/null) == [1-9]* ]]
}

mkdir -p questions && mkfifo "$question.bell" && exec 4<>"$question.bell" || exit 0
trap 'exec 4<&-; rm -f "$question.bell" "$question.own"; echo $$ >activity' EXIT
printf '%s' "$payload$rest" >"$question.own" && mv "$question.own" "$question.ask" || exit 0
echo $$ >activity

patience=0 began=$SECONDS
[[ -s answer-within ]] && patience=$(<answer-within)
until [[ -e $question.answer ]]; do
  kill -0 "$HYDRA_AGENT_PID" 2>/dev/null || exit 0
  left=$((patience ? patience - (SECONDS - began) : 10))
  # The pane shows no dialog for these two while this waits.
  if [[ $of_subagent || $event == Elicitation ]] && someone_is_attached; then
    settle '{"v":1,"withdrawn":"it was left to the person at the pane"}' ''
  elif ((left < 0)); then
    settle '{"v":1,"by":"hydra","answer":"deny: nobody answered in time"}' "$(refusal)" && note_refusal
  else
    read -r -t $((left < 10 ? left + 1 : 10)) -u 4 _
  fi
done
{ read -r _; IFS='' read -r decision; } <"$question.answer"
[[ $decision ]] && printf '%s\n' "$decision"
exit 0
