# shellcheck shell=bash
# What the loop asks of an agent, answered for one without hooks.
# shellcheck disable=SC2034,SC2154 # settings.sh sets the commands, and the loop runs the chosen one

choose_command() {
  if [[ -e began ]]; then command=("${resume_command[@]}"); else command=("${start_command[@]}"); fi
}

turn_in_flight() { false; }
note_how_it_was_left() { :; }
person_quit() { false; }
failed_before_start() { false; }
