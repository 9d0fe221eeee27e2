# shellcheck shell=bash
# The loop's script for an agent that reports nothing of itself. Every agent's script defines these functions:
#
#   choose_command         sets the array `command` for the life that is about to start
#   turn_in_flight         succeeds if the life ended in the middle of a turn
#   note_how_it_was_left   saves whatever the next life, or the daemon, needs from the life that has ended
#   person_quit            succeeds if a person quit the agent from its pane
#   failed_before_start    succeeds if the agent exited before it had finished starting
#
# shellcheck disable=SC2034,SC2154 # settings.sh sets the commands, and the loop runs the chosen one

choose_command() {
  if [[ -e began ]]; then command=("${resume_command[@]}"); else command=("${start_command[@]}"); fi
}

turn_in_flight() { false; }
note_how_it_was_left() { :; }
person_quit() { false; }
failed_before_start() { false; }
