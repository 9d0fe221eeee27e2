# shellcheck shell=bash
# What the loop asks of an agent, answered for Codex from its rollout, the file of its conversation.
# shellcheck disable=SC2154 # settings.sh and the loop set the rest

# Codex picks the conversation's id itself, so at first the rollout is known by a label in its prompt.
# The daemon's copy of this rule is in agents/codex/rollout.py.
find_rollout() {
  read -r conversation <./conversation
  for rollout in "$codex_home"/sessions/*/*/*/rollout-*-"$conversation".jsonl; do
    [[ -e $rollout ]] && return 0
  done
  # The oldest, because a fork copies the label.
  rollout=$(find "$codex_home/sessions" -name 'rollout-*.jsonl' -newer first-launch \
    -exec grep -lF "\"text\":\"[Hydra $conversation " {} + 2>/dev/null | sort | head -n 1)
  [[ $rollout ]] || return 1
  conversation=${rollout%.jsonl}
  conversation=${conversation: -36}
  echo "$conversation" >"conversation.$$" && mv -f "conversation.$$" conversation
  return 0
}

turn_is_open() {
  tail -c +"$(($1 + 1))" "$rollout" | grep -aoE '"payload":\{"type":"(task_started|task_complete|turn_aborted)"' |
    tail -n 1 | grep -qF task_started
}

choose_command() {
  local conversation rollout
  if find_rollout; then
    wc -c <"$rollout" >"$life.offset"
    command=("${program[@]}" resume "${flags[@]}" -- "$conversation")
    if [[ $prompt ]] && ! grep -aqF "\"text\":\"$label" "$rollout"; then
      command+=("$label $prompt")
    elif turn_is_open 0; then
      command+=("$carry_on_prompt")
    else
      return 0
    fi
  elif [[ $label == "[Hydra $conversation "* ]]; then
    command=("${program[@]}" "${flags[@]}" -- "$label ${prompt:-$opening_prompt}")
  else
    # Its file is gone. The label must lead to the new one, and the first prompt is not done again unasked.
    : >"$life.forgot"
    echo "${label:7:36}" >conversation
    command=("${program[@]}" "${flags[@]}" -- "$label $opening_prompt")
  fi
  : >"$life.asked"
}

turn_in_flight() {
  local conversation rollout offset=0
  [[ -e $life.offset ]] && read -r offset <"$life.offset"
  find_rollout && turn_is_open "$offset"
}

note_how_it_was_left() { :; }
person_quit() { false; }
failed_before_start() { false; }
