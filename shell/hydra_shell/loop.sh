#!/bin/bash
# Launches each life of one agent and waits for it. It needs no daemon.
#
#   loop.sh LAUNCH_ID FIRST_LIFE RESTARTS_SPENT
#   loop.sh in-flight LIFE        exits 0 if that life died in the middle of a turn
#
# The loop is three files, because bash holds what it has read in about ten times its size: life.sh is read
# by the process that becomes the agent, and restart.sh once a life has ended. All three keep to bash 3.2.
# A function whose status matters names it: inside a trap, a bare `return` gives the status from before.

cd -- "${0%/*}" || exit
umask 077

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
agent='' told='' unwritten='' last_life=''

clock() {
  if [[ $EPOCHREALTIME ]]; then now=$((${EPOCHREALTIME//[!0-9]/} / 1000)); else now=$(date +%s)000; fi
}

run_life() {
  local interrupted=1
  input='' # choose_command may name a file to stand in for the keyboard
  choose_command
  clock
  started=$now code=0 unrecorded=1
  # In the background, or bash would hold back its traps. The tty is opened afresh to shed O_NONBLOCK.
  { [[ $last_life ]] || . ./life.sh; become_agent; } <>"$tty" >&0 &
  agent=$!
  [[ $told ]] && kill -"$told" "$agent"
  [[ $last_life ]] && tidy_after_a_pause
  while [[ $interrupted ]]; do
    interrupted=''
    wait "$agent" 2>/dev/null
    code=$?
  done
  agent=''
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
exec 2>>loop.log
(. ./life.sh && claim_launch) || exit 0
printf '\e[3J' # a respawned pane keeps its history
[[ $told ]] && exit 0
run_life
. ./restart.sh
