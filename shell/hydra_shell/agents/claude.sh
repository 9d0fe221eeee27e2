# shellcheck shell=bash
# The loop's script for Claude Code; plain.sh lists the five functions. They read the transcript, Claude
# Code's status file, and the files that claude-hook.sh writes and describes.
# shellcheck disable=SC2154 # settings.sh and the loop set the rest

# Sets `conversation` and `transcript`, or fails if there is no transcript. Entering a worktree moves the
# transcript to another folder and may leave a stub behind, so a file with messages is preferred.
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
  (($? == 1)) # Any other failure is grep's own, and says nothing of the file.
}

# Succeeds if the transcript has gained a user's entry since this launch's prompt was given.
holds_prompt() { tail -c +"$((prompt_offset + 1))" "$transcript" | grep -aqF '"type":"user"'; }

# Resumes, forks or begins the conversation. The life gets the launch's prompt if no life has taken it in yet,
# or else a prompt about the turn and the jobs that the last life lost, if it lost any.
choose_command() {
  local conversation transcript turn_life='' last_answered='' restart_prompt=''
  command=("${start_command[@]}" --debug-file="$PWD/$life.debug")
  add_pane_settings
  # A conversation that was killed before its first message can be neither resumed nor begun again.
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
    : >prompted # The first prompt was carried out, and is not to be repeated unasked.
  fi

  [[ -e turn ]] && read -r turn_life _ <turn
  [[ $turn_life ]] && restart_prompt=$carry_on_prompt
  [[ -s background ]] && restart_prompt+="${restart_prompt:+ }$lost_jobs_prompt"
  if [[ $prompt_file && ! -e prompted ]]; then
    # The prompt does not fit an argument. The CLI reads it whole, and then takes its keys from /dev/tty.
    # shellcheck disable=SC2034 # the loop reads it
    input=$prompt_file
  elif [[ $prompt && ! -e prompted ]]; then
    command+=(-- "$prompt")
  elif [[ $restart_prompt && -e $transcript ]]; then
    command+=(-- "$restart_prompt")
  else
    return 0
  fi
  : >"$life.asked"
}

# Adds flags for the settings as the agent last showed them. They win, since the last of a flag counts.
# Without --effort, Claude Code keeps the level for each model itself.
add_pane_settings() {
  local name value
  for name in permission-mode model ${has_effort:+effort}; do
    [[ -s left-$name ]] && read -r value <"left-$name" && command+=("--$name=$value")
  done
}

note_how_it_was_left() {
  [[ -e reading ]] && "$BASH" ./final-cost.sh "$life"
  note_permission_mode
} 2>/dev/null

# Shift+Tab fires no hook, so until the next turn only the footer of the screen shows the mode.
note_permission_mode() {
  local footer='^ *(⏸|⏵⏵) (plan|manual|auto|accept edits)( mode)? on'
  [[ -e $life.ready && $(grep -a '[^ ]' "$life.screen" | tail -n 1) =~ $footer ]] || return 0
  echo "${BASH_REMATCH[2]/accept edits/acceptEdits}" >left-permission-mode
}

# Sets `status` for the pid $1: idle, shell (idle, with a job in the background), busy or waiting. It is empty
# after a clean shutdown.
read_status() {
  local pattern='"status": *"([a-z]+)"'
  status=''
  [[ -e $claude_home/sessions/$1.json && $(<"$claude_home/sessions/$1.json") =~ $pattern ]] && status=${BASH_REMATCH[1]}
}

# Succeeds if a person interrupted the last turn. Esc fires no hook, so the file `turn` does not show that.
person_interrupted() {
  local conversation transcript
  [[ $(grep -aF -e '[onCancel]' -e '[hydra] turn began' "$life.debug" | tail -n 1) == *'[onCancel]'* ]] && return 0
  find_transcript && tail -n 20 "$transcript" | grep -aF -e '"type":"user"' -e '"type":"assistant"' |
    tail -n 1 | grep -aqF '"text":"[Request interrupted by user'
}

# After a Stop event, succeeds if no subagent is at work and the user's own Stop hooks have let the turn end.
turn_really_ended() {
  local conversation transcript ending
  [[ -s background ]] && grep -q ' subagent$' background && return 1
  find_transcript || return 0
  # A shutdown cuts the hooks off, and still writes their summary.
  ending=$(tail -n 200 "$transcript" | grep -aoE -e '"type":"assistant"|"subtype":"stop_hook_summary"' \
    -e '"content":"Stop hook feedback|"ending":"Hook [^"]* without an exit code' | tail -n 2)
  [[ ! $ending || ($ending == *summary\" && $ending != *feedback* && $ending != *ending*) ]]
}

# This also empties the file `turn` if the turn proves to be over, so that the next life does not carry it on.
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
    *) person_interrupted || { [[ $state == stopping ]] && turn_really_ended; } || return 0 ;;
  esac
  : >turn
  return 1
}

person_quit() { [[ -e $life.quit ]]; }
failed_before_start() { [[ ! -e $life.ready ]]; }
