# shellcheck shell=bash
# The rest of the loop: records how each life ended, and starts the next within the budget.
# It uses builtins where it can, since forks are most of the time between two lives.
# shellcheck disable=SC2154 # settings.sh and loop.sh set the rest

new_pane_modes=(sane cs8 -parenb -istrip -inpck -parmrk -ignpar -brkint -imaxbel ixon iutf8)

# For what a hung tmux could hold up. The pipe closes when the command ends.
begin_aside() { exec 3< <("$@" 2>&1); } 2>/dev/null

# A hook in Hydra's tmux.conf saves the screen of a pane that takes this title. That needs no tmux client,
# which is slow to start, and slower the more panes there are. stty follows, to share the process.
ask_for_screen_and_set_modes() {
  # First the end of any sequence that the agent left open.
  printf '\e\\\e]2;%s\a' "$session_id/$life.screen" >&0
  exec stty "${new_pane_modes[@]}"
} <>"$tty"

# The slowest step between two lives, so even the reading of this file goes on beside it.
begin_aside ask_for_screen_and_set_modes

. ./life.sh
early_failures=0
# Before 5.2, `read` can miss a timeout of a fraction of a second, and then waits for ever.
bash_version=$((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1]))

# Fails if the command complained, or had to be killed after a second.
finish_aside() {
  local status
  read -r -t 1 -u 3 _
  status=$?
  ((status == 1 && bash_version >= 400)) || kill -KILL $! # bash 3.2 cannot tell the end from a timeout
  exec 3<&-
  ((status == 1))
} 2>/dev/null

capture_by_client() {
  # shellcheck disable=SC2153 # tmux sets it
  exec "$tmux" -u -N -S "${TMUX%,*,*}" capture-pane -p -J -S -200 -t "$TMUX_PANE" >"$life.screen" </dev/null
}

await_screen() {
  local looks=0
  if ((bash_version < 502)); then
    until [[ -s $life.screen ]] || ((++looks > 30)); do sleep 0.003; done
  else
    until [[ -s $life.screen ]] || ((++looks > 400)); do read -r -t 0.0003 _ <"$tty"; done
  fi
  [[ -s $life.screen ]] || { begin_aside capture_by_client && finish_aside; }
} 2>/dev/null

# Without /proc, only stty's failure tells.
in_foreground() {
  local stat
  read -r stat </proc/self/stat || return 0
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  (($3 == $6))
} 2>/dev/null

# An agent with job control, such as a shell, can die holding the terminal. Bash takes it back after a job.
take_back_terminal() {
  { set -m && (:); set +m; } 2>&0
  stty "${new_pane_modes[@]}"
} <"$tty"

could_not_exec() {
  local complaint=''
  ((code == 126 || code == 127)) || return 1
  read -r complaint <"$life.stderr"
  [[ $complaint == './life.sh: '* || $complaint == "$PWD/exec.sh: "* || $complaint == /usr/bin/env:\ * ]]
}

find_cause() {
  if ((code == 1)) && failed_before_start; then ((early_failures += 1)); else early_failures=0; fi
  holds_launch
  if [[ $fence == stop ]]; then cause=stopped
  elif could_not_exec || ((early_failures > 1)); then cause=launch_failed
  elif [[ $told ]] || ((code > 128)); then cause=signalled
  elif person_quit; then cause=quit
  elif ((code != 0)); then cause=crashed
  elif [[ -s $life.debug ]] && tail -c 65536 "$life.debug" | grep -aqF -e "$self_exit_marker"; then cause=self_exit
  else cause=finished
  fi
}

# Sets `next`: restart, end, or leave (the daemon decides). The daemon's copy is sessions/policy.py.
choose_next() {
  ((now - started > stable_after_ms)) && spent=0
  case $policy:$cause in
    *:stopped | *:launch_failed | on-failure:quit | on-failure:finished | never:*) next=end ;;
    *) if ((spent < max_restarts)); then next=restart; else next=end; fi ;;
  esac
  if [[ $cause != stopped && ($told || $fence != "$launch_id") ]]; then next=leave; fi
}

record_exit() {
  local in_flight=false
  [[ $unrecorded ]] || return
  clock
  find_cause
  turn_in_flight && in_flight=true
  choose_next
  unrecorded=''
  ((code < 0)) && code=null # one signal reached both the loop and the agent, and bash lost the code
  append '"record":"exit","life":'"$life"',"cause":"'"$cause"'","code":'"$code"',"told":"'"$told"'","inFlight":'"$in_flight"',"startedAt":'"$started"',"at":'"$now"',"spent":'"$spent"',"next":"'"$next"'"'
}

descendants_of() {
  local mark="HYDRA_LIFE_MARK=$session_id.$1" path
  if [[ -e /proc/self/environ ]]; then
    # shellcheck disable=SC2013 # these paths hold no space
    for path in $(grep -lszxF -e "$mark" /proc/[0-9]*/environ); do echo "${path//[!0-9]/}"; done
  else
    ps -Eww -axo pid=,command= | while read -r pid path; do
      [[ " $path " == *" $mark "* ]] && echo "$pid"
    done
  fi
}

# shellcheck disable=SC2086
end_descendants_of() {
  local pids waited=0 signal=TERM
  while pids=$(descendants_of "$1"); [[ $pids ]] && ((waited < stop_grace_ms + 2000)); do
    ((waited >= stop_grace_ms)) && signal=KILL
    [[ $signal ]] && kill -"$signal" $pids && kill -CONT $pids
    signal=''
    sleep 0.1
    ((waited += 100))
  done 2>/dev/null
}

tidy_in_background() {
  (
    trap '' HUP TSTP
    end_descendants_of "$last_life"
    if ((last_life >= lives_kept)); then rm -f "$((last_life - lives_kept))".*; fi
  ) </dev/null >/dev/null 2>&1 &
  last_life=''
}

# Even a fork would slow the new life's start, so the pause is a read of a pipe that stays open: a here-string,
# where the system lets it be opened again. Not on descriptor 0, through which that life is opening its tty.
tidy_after_a_pause() {
  if ((bash_version < 502)); then
    sleep 0.03
  else
    read -r -d '' -t 0.03 -u 4 _ 4<<<'' 4<>/dev/fd/4 || (($? > 128)) || sleep 0.03
  fi 2>/dev/null
  tidy_in_background
}

back_off() {
  local delay=$restart_delay_ms count sleeper
  ((spent > 1 && delay > 0)) || return
  for ((count = 2; count < spent && delay < 30000; count++)); do ((delay *= 2)); done
  ((delay > 30000)) && delay=30000
  tidy_in_background
  printf -v delay '%d.%03d' $((delay / 1000)) $((delay % 1000))
  sleep "$delay" &
  sleeper=$!
  [[ $told ]] || wait "$sleeper"
  kill "$sleeper" 2>/dev/null
}

# A key left unread could answer the next life's first question.
discard_keys() {
  local keys rounds=0
  if ((bash_version < 502)); then
    stty -icanon min 0 time 0 && cat >/dev/null
    stty "${new_pane_modes[@]}"
  else
    while read -r -s -d '' -n 4096 -t 0.0001 keys || [[ $keys ]] || read -r -t 0; do
      ((++rounds < 1000)) || break
    done
  fi
}

reset_terminal() {
  # Alternate screen, mouse, paste, focus, theme and key reporting off; then a full reset, and no title.
  # The history goes too, or this life's last words could be taken for the next one's.
  printf '\e[?1049l\e[?1000l\e[?1002l\e[?1003l\e[?1006l\e[?2004l\e[?1004l\e[?2031l\e[>4m\e[<u\ec\e[3J\e]2;\a'
  discard_keys
} <>"$tty" >&0

on_exit() {
  trap '' HUP TERM
  # An agent that is still running is not ours to call dead; the daemon ends and records it.
  [[ $agent ]] && return
  sync "$life.debug" "$life.stderr" 2>/dev/null
  record_exit
  [[ $unwritten ]] && flush
  sync ledger
  end_descendants_of "${last_life:-$life}"
}

trap on_exit EXIT

while true; do
  { finish_aside && in_foreground; } || take_back_terminal 2>/dev/null
  await_screen
  last_life=$life
  # The last record is left to the EXIT trap, which syncs first.
  [[ $told ]] && break
  record_exit
  [[ $next == restart ]] || break
  ((spent += 1))
  back_off
  holds_launch || break
  reset_terminal
  [[ $told ]] && break
  ((life += 1))
  run_life
  begin_aside ask_for_screen_and_set_modes
done
