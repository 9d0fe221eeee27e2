# shellcheck shell=bash
# What the loop asks of an agent, answered for Claude Code from the files that hook.sh writes.
# shellcheck disable=SC2154 # settings.sh and the loop set the rest

find_transcript() {
  conversation=''
  read -r conversation <./conversation
  for transcript in "$claude_home"/projects/*/"$conversation".jsonl; do
    [[ -e $transcript ]] && return
  done
}

has_user_entry() { tail -c +"$(($1 + 1))" "$transcript" | grep -aqF '"type":"user"'; }

choose_command() {
  local conversation transcript turn_life=''
  command=("${start_command[@]}" --debug-file="$PWD/$life.debug")
  # Killed before its first message was written, it can be neither resumed nor begun again.
  if find_transcript && ! has_user_entry 0; then mv -f "$transcript" "$transcript.empty"; fi

  if [[ -e $transcript ]]; then
    command+=(--resume "$conversation")
    # The hook for a prompt fires before the transcript has it, so only the transcript is proof.
    [[ -e prompted ]] || { has_user_entry "$prompt_offset" && : >prompted; }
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
    return
  fi
  : >"$life.asked"
}

# Esc fires no hook, so the turn's marker outlasts it.
person_interrupted() {
  local conversation transcript status=''
  if [[ -e $claude_home/sessions/$1.json ]]; then
    read -r -d '' status <"$claude_home/sessions/$1.json"
    [[ $status =~ \"status\":\ *\"idle\" ]] && return
    [[ $status =~ \"status\":\ *\"busy\" ]] && return 1
  fi
  # A clean shutdown removes that file.
  status=$(grep -aF -e '[onCancel]' -e '[hydra] turn began' "$life.debug" | tail -n 1)
  [[ $status == *'[onCancel]'* ]] && return
  find_transcript && tail -n 20 "$transcript" | grep -aF -e '"type":"user"' -e '"type":"assistant"' |
    tail -n 1 | grep -aqF '"text":"[Request interrupted by user'
}

turn_in_flight() {
  local turn_life='' pid='' failed=''
  [[ -e turn ]] && read -r turn_life pid failed <turn
  person_quit && : >turn && return 1
  # A turn that an API error ended is not in flight, but is still to be taken up.
  [[ $turn_life == "$life" && ! $failed ]] || return
  if person_interrupted "$pid"; then
    : >turn
    return 1
  fi
}

person_quit() { [[ -e $life.quit ]]; }
failed_before_start() { [[ ! -e $life.ready ]]; }
