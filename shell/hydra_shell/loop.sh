#!/bin/bash
# Runs one agent, records how each of its lives ended, and starts the next within a budget of restarts.
# It needs no daemon, and keeps to bash 3.2. Begin with `main`.
#
#   loop.sh LAUNCH_ID FIRST_LIFE RESTARTS_SPENT
#   loop.sh in-flight LIFE        exits 0 if that life died in the middle of a turn
#
# It runs in the session's directory. There settings.sh has its settings, agent.sh has the five functions for
# this kind of agent (see agents/plain.sh), and `ledger` is its record. The file `launch` is the fence: a loop
# starts a life only while that file holds its own launch id, so the daemon overwrites it to stop the loop.
#
# Three processes work for each life, and these variables hold their pids:
#
#   holder       a subshell that keeps the agent in the foreground, so that the loop is free to take signals
#   agent        the agent itself, which leads a process group
#   keeper       a helper in that group, which continues the group after Ctrl-Z
#
# The rest of the loop's state is:
#
#   spent        how many restarts of the budget have been used
#   told         the signal that the loop has been sent, HUP or TERM, after which it starts no further life
#   unwritten    records that a full disk has refused so far
#   unrecorded   set until the life's exit is recorded
#   unswept      set until the processes that the life left behind are ended
#
# A function whose status matters returns it explicitly: in a trap, a bare `return` gives an earlier status.
# shellcheck disable=SC2154 # settings.sh sets the rest

main() {
  launch_id=$1 life=$2 spent=$3
  holder='' agent='' keeper='' told='' unwritten='' unrecorded='' unswept='' early_failures=0

  trap 'forward HUP' HUP
  trap 'forward TERM' TERM
  trap '' INT QUIT
  claim_launch || exit 0
  trap on_exit EXIT

  while ((spent <= max_restarts)) && [[ ! $told ]]; do
    run_life
    save_screen
    [[ $told ]] && break # The EXIT trap records this life, once its logs are synced.
    record_exit
    end_what_is_left
    [[ $next == restart ]] || break
    ((spent += 1, life += 1))
    back_off
    holds_launch || break
    reset_terminal
  done
}

on_exit() {
  trap '' HUP TERM
  [[ $holder ]] && return # The agent still runs, so it is left to the daemon to end and record.
  sync_files "$life.debug" "$life.stderr"
  [[ $unrecorded ]] && record_exit
  [[ $unswept ]] && end_what_is_left
  [[ $unwritten ]] && flush
  sync_files ledger
}

# Passes the signal $1 on to the agent, waiting if the agent is only just starting.
forward() {
  told=$1 interrupted=1
  while [[ $holder ]] && kill -0 "$holder"; do
    # The start may not be in the ledger yet, or the ledger may be gone.
    find_agent || agent=$(process_table | awk -v holder="$holder" '$2 == holder && $1 == $3 { print $1 }')
    [[ $agent ]] && kill -"$1" "$agent" && kill -CONT "$agent" && break
    sleep 0.01
  done
} 2>/dev/null

# Running a life

# Runs the agent until it ends, and sets `code`. Bash holds back its traps during a foreground job, so the
# holder has that job, and the loop waits for the holder. A trap cuts a `wait` short, which is then repeated.
run_life() {
  local interrupted=1
  input='' # choose_command may name a file to stand in for the keyboard.
  choose_command
  clock
  started=$now agent='' unrecorded=1 unswept=1
  set -m # Without job control, bash 3.2 would have the agent ignore Ctrl-C.
  hold_agent <>"$tty" >&0 &
  holder=$!
  set +m
  [[ $told ]] && forward "$told"
  while [[ $interrupted ]]; do
    interrupted=''
    wait "$holder" 2>/dev/null
    code=$?
  done
  holder=''
  find_agent
}

# This is the holder. As from a shell, the agent leads a process group, which has the terminal. Bash finds the
# terminal on descriptor 2. That is read-only, to keep bash's notice of a killed job off the screen.
hold_agent() {
  open_lifeline
  set -m
  { take_terminal; become_agent; } 2>>loop.log &
  trap '' TTOU # The holder stays in the background, where `fg` may touch the terminal.
  fg >/dev/null
} 2<"$tty"

# Opens a pipe that the holder alone keeps open for writing, so the keeper learns when the holder has ended.
open_lifeline() {
  mkfifo lifeline
  # shellcheck disable=SC2094 # these are the pipe's two ends
  exec 3<>lifeline 4<lifeline
  rm lifeline
}

# In the process that will become the agent, starts the keeper and waits to be in the foreground.
take_terminal() {
  local tries=100
  pid=${BASHPID:-$(exec sh -c 'echo $PPID')}
  keeper=$(undo_suspensions <&4 3>&- & echo $!) # This returns once the keeper is listening.
  exec 3>&- 4<&-
  # The holder's `fg` may be yet to come.
  while is_in_background && ((tries--)); do sleep 0.01; done
}

# This prefers /proc, because Linux's ps reads every process even when it is asked about one.
is_in_background() {
  local stat
  if { read -r stat </proc/"$pid"/stat; } 2>/dev/null; then
    # shellcheck disable=SC2086
    set -- ${stat##*) }
    (($3 != $6)) # These are its process group and the terminal's foreground group.
  else
    stat=$(ps -o stat= -p "$pid") && [[ $stat != *+* ]]
  fi
}

# Records the start of the life, and replaces this process with the agent.
become_agent() {
  local home=$PWD
  : >>"$life.debug"
  birth_of "$pid"
  note_then_check_fence '"record":"start","life":'"$life"',"pid":'"$pid"',"keeper":'"${keeper:-0}"',"born":"'"$born"'","at":'"$started"',"spent":'"$spent" ||
    exit 143 # This reads as terminated, where 0 would read as a finished agent.
  : >>began
  if : >>"$life.stderr"; then exec 2>>"$life.stderr"; fi
  if [[ $input ]]; then exec <"$input"; fi
  cd -- "$directory" || exit 126
  umask "$agent_umask"
  trap - INT QUIT
  trap '' TSTP TTIN TTOU
  # shellcheck source=/dev/null
  . "$home/exec.sh" "$life" "$pid" "$home/$life.debug" "${command[@]}"
}

# This is the keeper. No person is there to type `fg`, and bash 3.2 never learns that a job has stopped. So
# the keeper stays in the agent's process group and gets Ctrl-Z with it, until the holder ends and its pipe
# closes.
undo_suspensions() {
  trap '' HUP TERM USR1 USR2 ALRM VTALRM PROF ABRT PIPE TTIN TTOU # The agent may signal its own group.
  trap resume_group TSTP
  exec >/dev/null 2>&1
  read -r _
}

resume_group() {
  trap '' TSTP
  sleep 0.1 # A program may put the terminal in order before it suspends itself.
  trap resume_group TSTP
  kill -CONT 0
}

# Saves the pane's screen as plain text, and again with its colours. A hung tmux gets one second.
# shellcheck disable=SC2153 # tmux sets TMUX and TMUX_PANE
save_screen() {
  local client capture=(capture-pane -J -S -200 -t "$TMUX_PANE") buffer=screen$TMUX_PANE
  "$tmux" -u -N -S "${TMUX%,*,*}" "${capture[@]}" -p \; "${capture[@]}" -e -b "$buffer" \; \
    save-buffer -b "$buffer" "$life.colours" \; delete-buffer -b "$buffer" >"$life.screen" &
  client=$!
  set -m
  { sleep 1 && kill -KILL "$client"; } &
  set +m
  wait "$client"
  kill -KILL -- -$! && wait $!
} 2>/dev/null

# Waits before a restart. The first is immediate, and then the delay doubles each time, up to 30 seconds.
back_off() {
  local delay=$restart_delay_ms count
  ((spent > 1 && delay > 0)) || return
  for ((count = 2; count < spent && delay < 30000; count++)); do ((delay *= 2)); done
  ((delay > 30000)) && delay=30000
  printf -v delay '%d.%03d' $((delay / 1000)) $((delay % 1000))
  sleep "$delay" &
  [[ $told ]] || wait $!
  kill $! 2>/dev/null
}

# Resets the terminal for the next life. This is a job of its own, since only the foreground may read the
# terminal.
# shellcheck disable=SC2094 # as in hold_agent
reset_terminal() {
  set -m
  (
    trap '' TSTP
    stty -ixon -icanon min 0 time 0 || exit # After Ctrl-S nothing could be printed.
    # This closes any open sequence, turns off the alternate screen and mouse, paste, focus, theme and key
    # reporting, and resets all else. The history goes too, or one life's output could pass for the next's.
    printf '\e\\\e[?1049l\e[?1000l\e[?1002l\e[?1003l\e[?1006l\e[?2004l\e[?1004l\e[?2031l\e[>4m\e[<u\ec\e[3J\e]2;\a'
    cat >/dev/null # A key left unread could answer the next life's first question.
    exec stty sane cs8 -parenb -istrip -inpck -parmrk -ignpar -brkint -imaxbel ixon iutf8
  )
  set +m
} <>"$tty" >&0 2<"$tty"

# Recording how a life ended

record_exit() {
  local in_flight=false ran=false
  clock
  find_cause
  turn_in_flight && in_flight=true
  note_how_it_was_left
  [[ $has_run ]] && ran=true
  choose_next
  unrecorded=''
  ((code < 0)) && code=null # Bash loses the code if a signal comes just as the holder ends.
  append '"record":"exit","life":'"$life"',"cause":"'"$cause"'","code":'"$code"',"told":"'"$told"'","inFlight":'"$in_flight"',"startedAt":'"$started"',"at":'"$now"',"spent":'"$spent"',"next":"'"$next"'","hasRun":'"$ran"
}

# Sets `cause`, and `has_run` once the agent has really started. Exiting twice in a row before it has started
# counts as a failure to launch.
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
  [[ $cause == launch_failed ]] || ((early_failures)) || has_run=1
}

# Succeeds if the exit code and the first line of stderr show that bash or env could not start the agent.
could_not_exec() {
  local first_line=''
  [[ -f $life.stderr ]] && read -r first_line <"$life.stderr"
  case $code:$first_line in
    *:\ warning:*) return 1 ;;
    1:"$0: "* | 12[67]:"$0: "* | 1:"$PWD/exec.sh: "* | 12[67]:"$PWD/exec.sh: "*) return 0 ;;
    12[67]:/usr/bin/env:\ *) return 0 ;;
  esac
  return 1
} 2>/dev/null

# Sets `next`: restart, end, or leave (the daemon decides). The daemon's copy is sessions/policy.py.
choose_next() {
  ((now - started > stable_after_ms)) && spent=0
  case $policy:$cause in
    *:stopped | on-failure:quit | on-failure:finished | never:*) next=end ;;
    *) if ((spent < max_restarts)); then next=restart; else next=end; fi ;;
  esac
  [[ $cause == launch_failed && ! $has_run ]] && next=end
  if [[ $cause != stopped && ($told || $fence != "$launch_id") ]]; then next=leave; fi
}

# Ending what a life left running. The daemon's copy of these rules is host/leftovers.py.

# Sends TERM to each process that the life left, and KILL after the grace period, and drops an old life's
# files. Behind a launcher the agent proper is among those processes, so this waits until all are gone.
end_what_is_left() {
  local known='' signalled=' ' deadline process pid names remaining=1
  [[ -e $life.descendants ]] && read -r known <"$life.descendants"
  clock
  deadline=$((now + stop_grace_ms))
  while [[ $remaining ]]; do
    known=$(left_behind) names='' remaining=''
    for process in $known; do
      pid=${process%%:*}
      kill -0 "$pid" || continue # Another user's process cannot be ended.
      remaining=1
      if [[ $signalled != *" $pid "* ]]; then
        kill -TERM "$pid" && kill -CONT "$pid"
        signalled+="$pid " names+=",\"${process##*:} ($pid)\""
      fi
      ((now < deadline)) || kill -KILL "$pid"
    done
    [[ $names ]] && append '"record":"swept","life":'"$life"',"processes":['"${names#,}"']'
    [[ $remaining ]] && sleep 0.02 && clock
  done
  ((life >= lives_kept)) && rm -f "$((life - lives_kept))".*
  unswept=''
} 2>/dev/null

# Prints PID:BIRTH:NAME for each process that has the life's mark, is in the agent's group, is in `known`, or
# descends from such a process. It spares a server that people share, and everything below that.
left_behind() {
  local marked daemon=''
  marked=$(marked_processes | tr '\n' ' ')
  [[ $marked || $known ]] || kill -0 -- -"$agent" || return 0
  read -r daemon <../../daemon.lock # An agent's command may have started the daemon.
  process_table | awk -v group="$agent" -v keeper="$keeper" -v daemon="$daemon" \
    -v marked=" $marked" -v known=" $known" -v spared=" $spared " '
    $1 != keeper {
      parent[$1] = $2; label[$1] = $1 ":" $4 ":" $5; name[$1] = $5; leads[$1] = $1 == $3
      ours[$1] = $3 == group || index(marked, " " $1 " ") || index(known, " " $1 ":" $4 ":")
    }
    function is_shared(pid) {
      if (pid == group) return 0
      if (pid == daemon || index(spared, " " substr(name[pid], 1, 15) " ")) return 1
      if (leads[pid] && name[pid] ~ /^(tmux|tmux__server|screen|SCREEN|zellij|ssh|ssh-agent|gpg-agent)$/) return 1
      # An ssh with -W is the way through a jump host.
      return name[pid] == "ssh" && !system("ps -o args= -p " pid " | grep -q -e \" -W \"")
    }
    function verdict(pid,    inherited) { # In awk, an extra parameter is a local variable.
      if (pid + 0 <= 1 || !(pid in parent)) return "unrelated"
      inherited = verdict(parent[pid])
      if (inherited == "spared" || (inherited == "unrelated" && !ours[pid])) return inherited
      return is_shared(pid) ? "spared" : "ended"
    }
    END { for (pid in label) if (verdict(pid) == "ended") printf "%s ", label[pid] }'
}

# Prints the pid of each process with this life's mark in its environment. No agent is given TMUX or STY, so a
# process that has either was started in somebody's tmux or screen, and is left out.
marked_processes() {
  local mark="HYDRA_LIFE_MARK=$session_id.$life" file
  if [[ -e /proc/self/stat ]]; then
    grep -lszxF -e "$mark" /proc/[0-9]*/environ | while read -r file; do
      grep -qszE '^(TMUX|STY)=' "$file" || echo "${file//[!0-9]/}"
    done
  else
    ps -Eww -axo pid=,command= | awk -v mark="$mark" 'index($0 " ", " " mark " ") && !/ (TMUX|STY)=/ { print $1 }'
  fi
}

# Prints the pid, parent, group, start time and name of each living process.
process_table() {
  if [[ -e /proc/self/stat ]]; then
    cat /proc/[0-9]*/stat | awk '{
      pid = $1; name = $0; sub(/^[^(]*\(/, "", name); sub(/\)[^)]*$/, "", name); gsub(/[^A-Za-z0-9._+-]/, "_", name)
      sub(/.*\) /, ""); if ($1 != "Z" || $18 > 1) print pid, $2, $3, $20, name }'
  else
    TZ=UTC0 ps -axo pid=,ppid=,pgid=,stat=,lstart=,ucomm= | awk '$4 !~ /^Z/ {
      name = $10; for (n = 11; n <= NF; n++) name = name " " $n; gsub(/[^A-Za-z0-9._+-]/, "_", name)
      birth = $5 $6 $7 $8 $9; gsub(/:/, "", birth); print $1, $2, $3, birth, name }'
  fi
}

# The ledger and the fence

# Records this loop in the ledger. Fails if its launch id is stale, or another loop has used the id.
claim_launch() {
  local taken=''
  clock
  birth_of $$
  note_then_check_fence '"record":"loop","launch":"'"$launch_id"'","pid":'$$',"born":"'"$born"'","at":'"$now" || return 1
  # tmux's own respawn commands run the loop again with the same arguments, and would repeat its lives.
  [[ -e claimed ]] && read -r taken <claimed
  [[ $taken != "$launch_id" ]] || return 1
  echo "$launch_id" >claimed
  tty=$(tty)
  printf '\e[3J' # A respawned pane would keep its history.
  return 0
}

# Appends the record of a process, and then checks the fence. In that order, a stop either finds the process
# or is seen by it. A process with no record could be neither found nor counted, so on a full disk this waits
# for room.
note_then_check_fence() {
  append "$1"
  while [[ $unwritten ]] && holds_launch; do sleep 0.5 && flush 2>/dev/null; done
  holds_launch
}

# Sets `fence`, and succeeds if that is still this loop's launch id.
holds_launch() {
  fence=''
  read -r fence <launch
  [[ $fence == "$launch_id" ]]
}

# Appends a record to the ledger. The leading newline ends a line that was torn. What a full disk refuses goes
# out with the next record.
append() {
  unwritten+=$'\n{"v":1,'$1'}'
  flush
}

flush() { printf '%s\n' "$unwritten" >>ledger && unwritten=''; }

# Sets `agent` and `keeper` from the life's start record, or fails if there is none.
find_agent() {
  local start='"start","life":'$life',"pid":([0-9]+),"keeper":([0-9]+),'
  [[ $(tail -n 20 ledger) =~ $start ]] && agent=${BASH_REMATCH[1]} keeper=${BASH_REMATCH[2]}
}

# Sets `born` to the boot's id and the start time of the process $1, since a pid alone may be reused. Without
# /proc it is empty, and the record's time stands in for it.
birth_of() {
  local stat
  born=''
  if read -r stat </proc/"$1"/stat && read -r born </proc/sys/kernel/random/boot_id; then
    # shellcheck disable=SC2086
    set -- ${stat##*) }
    born=$born:${20}
  fi 2>/dev/null
}

# Sets `now`, in milliseconds since the epoch.
clock() {
  now=${EPOCHREALTIME:-$(date +%s).000000}
  now=$((${now//[!0-9]/} / 1000))
}

# Flushes the named files to disk. Apple's `sync` would ignore the names, and flush every disk.
sync_files() {
  local file
  for file; do
    [[ -e $file ]] || continue
    if [[ $OSTYPE == darwin* ]]; then dd if=/dev/null of="$file" conv=notrunc,fsync; else sync "$file"; fi
  done
} 2>/dev/null

cd -- "${0%/*}" || exit
umask 077
# shellcheck source=/dev/null
. ./settings.sh || exit
# shellcheck source=agents/plain.sh
. ./agent.sh || exit

if [[ $1 == in-flight ]]; then
  life=$2
  turn_in_flight
else
  main "$@" 2>>loop.log
fi
