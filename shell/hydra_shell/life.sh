# shellcheck shell=bash
# The loop's ledger and fence, and the start of one life.
# shellcheck disable=SC2154 # settings.sh and loop.sh set the rest

# A pid alone may be reused. Without /proc the record's time stands in for the birth.
birth_of() {
  local stat
  born=''
  if read -r stat </proc/"$1"/stat && read -r born </proc/sys/kernel/random/boot_id; then
    # shellcheck disable=SC2086
    set -- ${stat##*) }
    born=$born:${20}
  fi 2>/dev/null
}

# The leading newline ends a line that was torn. What a full disk refuses goes out with the next record.
append() {
  unwritten+=$'\n{"v":1,'$1'}'
  flush
}

flush() { printf '%s\n' "$unwritten" >>ledger && unwritten=''; }

holds_launch() {
  fence=''
  read -r fence <launch
  [[ $fence == "$launch_id" ]]
}

# A process is noted before the fence is read, so a stop either finds it or is seen by it.
# One that is in no record could be neither found nor counted, so on a full disk it waits for room.
note_then_check_fence() {
  append "$1"
  while [[ $unwritten ]] && holds_launch; do sleep 0.5 && flush 2>/dev/null; done
  holds_launch
}

claim_launch() {
  local taken=''
  clock
  birth_of $$
  note_then_check_fence '"record":"loop","launch":"'"$launch_id"'","pid":'$$',"born":"'"$born"'","at":'"$now" || return 1
  # tmux's own respawn commands run the loop again with the same arguments, and would repeat its lives.
  [[ -e claimed ]] && read -r taken <claimed
  [[ $taken != "$launch_id" ]] || return 1
  echo "$launch_id" >claimed
  return 0
}

become_agent() {
  local pid=${BASHPID:-$(exec sh -c 'echo $PPID')} home=$PWD
  : >>"$life.debug"
  birth_of "$pid"
  note_then_check_fence '"record":"start","life":'"$life"',"pid":'"$pid"',"born":"'"$born"'","at":'"$started"',"spent":'"$spent" ||
    exit 143 # as if terminated: exit 0 would read as a finished agent
  : >>began
  if : >>"$life.stderr"; then exec 2>>"$life.stderr"; fi
  if [[ $input ]]; then exec <"$input"; fi
  cd -- "$directory" || exit 126
  umask "$agent_umask"
  trap - INT QUIT
  # shellcheck source=/dev/null
  . "$home/exec.sh" "$life" "$pid" "$home/$life.debug" "${command[@]}"
}
