#!/bin/bash
# Launches each life of one agent, records how it ended, and restarts it within the budget.
# It needs no daemon. It keeps to bash 3.2, and uses builtins between lives, where forks cost most.
# A function whose status matters names it: inside a trap, a bare `return` gives the status from before.
#
#   loop.sh LAUNCH_ID FIRST_LIFE RESTARTS_SPENT
#   loop.sh in-flight LIFE        exits 0 if that life died in the middle of a turn

cd -- "${0%/*}" || exit
umask 077

# settings.sh fills these in.
session_id='' directory='' policy='' self_exit_marker='' tmux='' agent_umask=''
max_restarts=0 restart_delay_ms=0 stable_after_ms=0 stop_grace_ms=0 lives_kept=0
# shellcheck source=/dev/null
. ./settings.sh || exit
# shellcheck source=agents/plain.sh
. ./agent.sh || exit

if [[ $1 == in-flight ]]; then
  life=$2
  turn_in_flight
  exit
fi

launch_id=$1 life=$2 spent=$3
agent='' told='' unrecorded='' unwritten='' early_failures=0

clock() {
  if [[ $EPOCHREALTIME ]]; then now=$((${EPOCHREALTIME//[!0-9]/} / 1000)); else now=$(date +%s)000; fi
}

# A pid alone may be reused. Without /proc the record's time stands in for the birth.
birth_of_self() {
  local stat
  born=''
  if read -r stat </proc/self/stat && read -r born </proc/sys/kernel/random/boot_id; then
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

# tmux's own respawn commands run this again with the same arguments, and would repeat its lives.
claim_launch() {
  local taken=''
  [[ -e claimed ]] && read -r taken <claimed
  [[ $taken != "$launch_id" ]] || return 1
  echo "$launch_id" >claimed
  return 0
}

become_agent() {
  local pid=${BASHPID:-$(exec sh -c 'echo $PPID')}
  birth_of_self
  # The pid is noted before the fence is read, so a stop either finds this process or is seen by it.
  append '"record":"start","life":'"$life"',"pid":'"$pid"',"born":"'"$born"'","at":'"$started"',"spent":'"$spent"
  # A life that is in no record could be neither found nor counted, so on a full disk it waits for room.
  while [[ $unwritten ]] && holds_launch; do sleep 0.5 && flush 2>/dev/null; done
  holds_launch || exit 143 # as if terminated: exit 0 would read as a finished agent
  : >>began
  local home=$PWD
  if : >>"$life.stderr"; then exec 2>>"$life.stderr"; fi
  if [[ $input ]]; then exec <"$input"; fi
  cd -- "$directory" || exit 126
  umask "$agent_umask"
  trap - INT QUIT
  # shellcheck source=/dev/null
  . "$home/exec.sh" "$life" "$pid" "$home/$life.debug" "${command[@]}"
}

# The slowest step between two lives, so it begins first and the rest goes on beside it.
begin_saving_screen() {
  exec 3< <(exec "$tmux" -u -N -S "$tmux_socket" capture-pane -p -J -S -200 -t "$pane" 2>&1 >"$life.screen" </dev/null)
  capture=$!
} 2>/dev/null

run_life() {
  local interrupted=1
  input='' # choose_command may name a file to stand in for the keyboard
  choose_command
  : >>"$life.debug"
  clock
  started=$now code=0 unrecorded=1
  # In the background, or bash would hold back its traps. The tty is opened afresh to shed O_NONBLOCK.
  become_agent <>"$tty" >&0 &
  agent=$!
  [[ $told ]] && kill -"$told" "$agent"
  [[ $last_life ]] && tidy_in_background
  while [[ $interrupted ]]; do
    interrupted=''
    wait "$agent" 2>/dev/null
    code=$?
  done
  agent=''
  begin_saving_screen
}

forward() {
  told=$1 interrupted=1
  [[ $agent ]] && kill -"$1" "$agent" && kill -CONT "$agent"
} 2>/dev/null

trap 'forward HUP' HUP
trap 'forward TERM' TERM
# The terminal sends these to the agent as well, and they are the agent's business. Ignored, not trapped:
# a trap that fires just as the agent dies makes `wait` lose the exit code.
trap '' INT QUIT
# No shell is there to bring a suspended agent back.
trap 'interrupted=1; kill -CONT 0' TSTP

if [[ -e /proc/$$/fd/0 ]]; then tty=/proc/$$/fd/0; else tty=$(tty); fi
# shellcheck disable=SC2153 # tmux sets it
tmux_socket=${TMUX%,*,*} pane=$TMUX_PANE last_life=''
exec 2>>loop.log
clock
birth_of_self
append '"record":"loop","launch":"'"$launch_id"'","pid":'$$',"born":"'"$born"'","at":'"$now"
holds_launch || exit 0
claim_launch || exit 0
printf '\e[3J' # a respawned pane keeps its history

[[ $told ]] && exit 0
run_life

# Bash reads a script as it goes, so what follows costs neither time nor memory until a life has ended.

new_pane_modes=(sane cs8 -parenb -istrip -inpck -parmrk -ignpar -brkint -imaxbel ixon iutf8)

# Without /proc, only stty's failure tells.
in_foreground() {
  local stat
  read -r stat </proc/self/stat || return 0
  # shellcheck disable=SC2086
  set -- ${stat##*) }
  (($3 == $6))
}

# An agent with job control, such as a shell, can die holding the terminal. Bash takes it back after a job.
restore_terminal() {
  in_foreground && stty "${new_pane_modes[@]}" && return
  { set -m && (:); set +m; } 2>&0
  stty "${new_pane_modes[@]}"
} <"$tty"

# The pipe closes when tmux is done, and a hung tmux costs one second.
await_screen() {
  read -r -t 1 -u 3 _ || kill -KILL "$capture"
  exec 3<&-
} 2>/dev/null

could_not_exec() {
  local complaint=''
  ((code == 126 || code == 127)) || return 1
  read -r complaint <"$life.stderr"
  [[ $complaint == "$0: "* || $complaint == "$PWD/exec.sh: "* || $complaint == /usr/bin/env:\ * ]]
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
    sleep 0.03 # the search reads every process, and must not slow the next life's start
    end_descendants_of "$last_life"
    if ((last_life >= lives_kept)); then rm -f "$((last_life - lives_kept))".*; fi
  ) </dev/null >/dev/null 2>&1 &
  last_life=''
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
  if ((BASH_VERSINFO[0] < 4)); then
    stty -icanon min 0 time 0 && cat >/dev/null
    stty "${new_pane_modes[@]}"
  else
    while read -r -s -d '' -n 4096 -t 0.0001 keys || [[ $keys ]] || read -r -t 0; do
      ((++rounds < 1000)) || break
    done
  fi
}

reset_terminal() {
  # Alternate screen, mouse, paste, focus, theme and key reporting off; then a full reset.
  # The history goes too, or this life's last words could be taken for the next one's.
  printf '\e[?1049l\e[?1000l\e[?1002l\e[?1003l\e[?1006l\e[?2004l\e[?1004l\e[?2031l\e[>4m\e[<u\ec\e[3J'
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
  restore_terminal 2>/dev/null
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
done
