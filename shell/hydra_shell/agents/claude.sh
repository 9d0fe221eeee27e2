# shellcheck shell=bash
# What the loop asks of an agent, answered for Claude Code from the files that hook.sh writes.
# shellcheck disable=SC2154 # settings.sh and the loop set the rest

# Entering a worktree moves it to another folder, and may leave a stub behind.
find_transcript() {
  local candidate
  conversation='' transcript=''
  read -r conversation <./conversation
  for candidate in "$claude_home"/projects/*/"$conversation".jsonl; do
    [[ -e $candidate ]] && { [[ ! $transcript ]] || holds_no_message; } && transcript=$candidate
  done
  [[ $transcript ]]
}

holds_no_message() {
  grep -aqF '"type":"user"' "$transcript"
  (($? == 1)) # any other failure is grep's own, and says nothing of the file
}

holds_prompt() { tail -c +"$((prompt_offset + 1))" "$transcript" | grep -aqF '"type":"user"'; }

choose_command() {
  local conversation transcript turn_life='' last_answered='' news=''
  command=("${start_command[@]}" --debug-file="$PWD/$life.debug")
  add_settings_as_left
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
  [[ -e answered ]] && read -r last_answered <answered
  if [[ $last_answered == "$conversation" && ! -e $transcript ]]; then
    : >"$life.forgot"
    : >prompted # the first prompt was carried out, and is not to be done again unasked
  fi

  [[ -e turn ]] && read -r turn_life _ <turn
  [[ $turn_life ]] && news=$carry_on_prompt
  [[ -s background ]] && news+="${news:+ }$lost_jobs_prompt"
  if [[ $prompt_file && ! -e prompted ]]; then
    # Too long for an argument. The CLI reads it whole, and then takes its keys from /dev/tty.
    # shellcheck disable=SC2034 # the loop reads it
    input=$prompt_file
  elif [[ $prompt && ! -e prompted ]]; then
    command+=(-- "$prompt")
  elif [[ $news && -e $transcript ]]; then
    command+=(-- "$news")
  else
    return 0
  fi
  : >"$life.asked"
}

# The last of a flag counts. Without --effort, Claude Code keeps the level for each model itself.
add_settings_as_left() {
  local name value
  for name in permission-mode model ${has_effort:+effort}; do
    [[ -s left-$name ]] && read -r value <"left-$name" && command+=("--$name=$value")
  done
}

note_how_it_was_left() {
  [[ -e reading ]] && "$BASH" ./final-cost.sh "$life"
  note_permission_mode
} 2>/dev/null

# Shift+Tab fires no hook, so until the next turn only the foot of the screen shows the mode.
note_permission_mode() {
  local foot='^ *(⏸|⏵⏵) (plan|manual|auto|accept edits)( mode)? on'
  [[ -e $life.ready && $(grep -a '[^ ]' "$life.screen" | tail -n 1) =~ $foot ]] || return 0
  echo "${BASH_REMATCH[2]/accept edits/acceptEdits}" >left-permission-mode
}

# Sets `status`: idle, shell (idle, with a job in the background), busy or waiting. A clean shutdown leaves none.
read_status() {
  local pattern='"status": *"([a-z]+)"'
  status=''
  [[ -e $claude_home/sessions/$1.json && $(<"$claude_home/sessions/$1.json") =~ $pattern ]] && status=${BASH_REMATCH[1]}
}

# Esc fires no hook, so the turn's marker outlasts it.
person_interrupted() {
  local conversation transcript
  [[ $(grep -aF -e '[onCancel]' -e '[hydra] turn began' "$life.debug" | tail -n 1) == *'[onCancel]'* ]] && return 0
  find_transcript && tail -n 20 "$transcript" | grep -aF -e '"type":"user"' -e '"type":"assistant"' |
    tail -n 1 | grep -aqF '"text":"[Request interrupted by user'
}

# After Stop: no subagent is at work, and the user's own Stop hooks have let it go.
came_to_rest() {
  local conversation transcript ending
  [[ -s background ]] && grep -q ' subagent$' background && return 1
  find_transcript || return 0
  # A shutdown cuts the hooks off, and still writes their summary.
  ending=$(tail -n 200 "$transcript" | grep -aoE -e '"type":"assistant"|"subtype":"stop_hook_summary"' \
    -e '"content":"Stop hook feedback|"ending":"Hook [^"]* without an exit code' | tail -n 2)
  [[ ! $ending || ($ending == *summary\" && $ending != *feedback* && $ending != *ending*) ]]
}

turn_in_flight() {
  local turn_life='' pid='' state='' status
  [[ -e turn ]] && read -r turn_life pid state <turn
  person_quit && : >turn && : >background && return 1
  # A turn that an API error ended is not in flight, but is still to be taken up.
  [[ $turn_life == "$life" && $state != failed ]] || return 1
  read_status "$pid"
  case $status in
    busy) return 0 ;;
    idle) : >background ;;
    shell) ;;
    *) person_interrupted || { [[ $state == stopping ]] && came_to_rest; } || return 0 ;;
  esac
  : >turn
  return 1
}

person_quit() { [[ -e $life.quit ]]; }
failed_before_start() { [[ ! -e $life.ready ]]; }
