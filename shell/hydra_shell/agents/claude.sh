# shellcheck shell=bash
# What the loop asks of an agent, answered for Claude Code from the files that hook.sh writes.
# shellcheck disable=SC2154 # settings.sh and the loop set the rest

find_transcript() {
  conversation=''
  read -r conversation <./conversation
  for transcript in "$claude_home"/projects/*/"$conversation".jsonl; do
    [[ -e $transcript ]] && return 0
  done
  return 1
}

holds_no_message() {
  grep -aqF '"type":"user"' "$transcript"
  (($? == 1)) # any other failure is grep's own, and says nothing of the file
}

holds_prompt() { tail -c +"$((prompt_offset + 1))" "$transcript" | grep -aqF '"type":"user"'; }

choose_command() {
  local conversation transcript turn_life=''
  command=("${start_command[@]}" --debug-file="$PWD/$life.debug")
  # Killed before its first message was written, it can be neither resumed nor begun again.
  if find_transcript && holds_no_message; then mv -f "$transcript" "$transcript.empty"; fi

  if [[ -e $transcript ]]; then
    command+=(--resume "$conversation")
    # The hook for a prompt fires before the transcript has it, so only the transcript is proof.
    [[ -e prompted ]] || { holds_prompt && : >prompted; }
  elif [[ $fork_from && ! -e prompted ]]; then
    command+=(--resume "$fork_from" --fork-session --session-id "$conversation")
  else
    command+=(--session-id "$conversation")
  fi

  [[ -e turn ]] && read -r turn_life _ <turn
  if [[ $prompt_file && ! -e prompted ]]; then
    # Too long for an argument. The CLI reads it whole, and then takes its keys from /dev/tty.
    # shellcheck disable=SC2034 # the loop reads it
    input=$prompt_file
  elif [[ $prompt && ! -e prompted ]]; then
    command+=(-- "$prompt")
  elif [[ $turn_life && -e $transcript ]]; then
    command+=(-- "$carry_on_prompt")
  else
    return 0
  fi
  : >"$life.asked"
}

# Esc fires no hook, so the turn's marker outlasts it.
person_interrupted() {
  local conversation transcript status=''
  if [[ -e $claude_home/sessions/$1.json ]]; then
    read -r -d '' status <"$claude_home/sessions/$1.json"
    [[ $status =~ \"status\":\ *\"idle\" ]] && return 0
    [[ $status =~ \"status\":\ *\"busy\" ]] && return 1
  fi
  # A clean shutdown removes that file.
  status=$(grep -aF -e '[onCancel]' -e '[hydra] turn began' "$life.debug" | tail -n 1)
  [[ $status == *'[onCancel]'* ]] && return 0
  find_transcript && tail -n 20 "$transcript" | grep -aF -e '"type":"user"' -e '"type":"assistant"' |
    tail -n 1 | grep -aqF '"text":"[Request interrupted by user'
}

turn_in_flight() {
  local turn_life='' pid='' failed=''
  [[ -e turn ]] && read -r turn_life pid failed <turn
  person_quit && : >turn && return 1
  # A turn that an API error ended is not in flight, but is still to be taken up.
  [[ $turn_life == "$life" && ! $failed ]] || return 1
  if person_interrupted "$pid"; then
    : >turn
    return 1
  fi
}

person_quit() { [[ -e $life.quit ]]; }
failed_before_start() { [[ ! -e $life.ready ]]; }
