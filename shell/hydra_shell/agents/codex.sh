# shellcheck shell=bash
# The loop's script for Codex; plain.sh lists the five functions. They read the rollout, Codex's transcript.
# shellcheck disable=SC2154 # settings.sh and the loop set the rest

# Sets `rollout` and `conversation`, or fails if there is no rollout. Codex picks the conversation's id
# itself, so at first the rollout is found by a label in its prompt, and the real id then replaces the
# placeholder. The daemon's copy of this rule is in agents/codex/rollout.py.
find_rollout() {
  read -r conversation <./conversation
  for rollout in "$codex_home"/sessions/*/*/*/rollout-*-"$conversation".jsonl; do
    [[ -e $rollout ]] && return 0
  done
  # The oldest match counts, because a fork copies the label.
  rollout=$(find "$codex_home/sessions" -name 'rollout-*.jsonl' -newer first-launch \
    -exec grep -lF "\"text\":\"[Hydra $conversation " {} + 2>/dev/null | sort | head -n 1)
  [[ $rollout ]] || return 1
  conversation=${rollout%.jsonl}
  conversation=${conversation: -36}
  echo "$conversation" >"conversation.$$" && mv -f "conversation.$$" conversation
  return 0
}

# Succeeds if the last turn event in the rollout, past the byte offset $1, is the start of a turn.
turn_is_open() {
  tail -c +"$(($1 + 1))" "$rollout" | grep -aoE '"payload":\{"type":"(task_started|task_complete|turn_aborted)"' |
    tail -n 1 | grep -qF task_started
}

# Resumes the conversation if it has a rollout, with the prompt if that is new, or else with the prompt to
# carry on if a turn was cut off. Without a rollout it begins a conversation.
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
    # The rollout is gone. The label must lead to the new one, and the first prompt is not repeated unasked.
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
