#!/bin/bash
# Notes one of the agent's hook events in files, so that it is known with the daemon down.
#
#   hook.sh EVENT [unattended | attended [ask]]      with the event's JSON on standard input
#
# With `ask` it then waits for a person's answer.

cd -- "${0%/*}" || exit 0
umask 077
LC_ALL=C # the payload is cut at a byte, perhaps inside a character
event=$1 life=$HYDRA_LIFE detail='' error='' rest=''
# The agent waits for each hook, so this keeps to builtins where it can.
if IFS='' read -r -d '' -n 16384 payload; then
  # What runs in the background is named at the very end.
  if [[ $event == Stop || $event == PostToolUse ]]; then payload+=$(tail -c 65536)
  elif [[ $3 == ask ]]; then rest=$(cat)
  else cat >/dev/null
  fi
fi

# Leaves the string as JSON wrote it, so that it can be written out again without quoting.
field() {
  local pattern='"'$1'": *"(([^"\\]|\\.)*)"'
  value=''
  [[ $payload =~ $pattern ]] && value=${BASH_REMATCH[1]}
}

# The first prompt does not wait for MCP servers, but it does wait for this hook. The CLI logs its verdict
# on channels just after it has taken in a server's tools. Should that wording change, the marker, which
# says only that they are on their way, ends the wait a moment later.
await_tools() {
  local deadline=$((SECONDS + 12)) logged='' more
  local verdict='MCP server "hydra": (Channel notifications|Connection failed)'
  { exec 3<"$life.debug"; } 2>/dev/null
  until IFS='' read -r -d '' -u 3 more; logged+=$more; [[ $logged =~ $verdict ]]; do
    logged=${logged##*$'\n'}
    [[ -e $life.tools ]] && ((deadline > SECONDS + 2)) && deadline=$((SECONDS + 2))
    ((SECONDS < deadline)) || break
    sleep 0.01
  done
}

# The status line, which tells the cost, is put off while replies come fast. A loop would outrun its limit.
await_meter() {
  local tries=20
  until [[ -e metered ]] || ((tries-- == 0)); do sleep 0.05; done
  rm -f metered
}

# Only a rise between two readings counts, so a turn must not begin before its conversation's first in this life.
await_first_reading() {
  local tries=60
  field session_id
  until [[ $(<reading) == "$life $value "* ]] || ((tries-- == 0)); do sleep 0.05; done
}

begin_turn() {
  echo "$life $HYDRA_AGENT_PID" >turn
  echo '[hydra] turn began' >>"$life.debug"
}

# The file `background` has a line for each job or subagent: its life, its id and its type.
list_background() {
  local pattern='\{"id":"([^"]*)","type":"([^"]*)","status":"(running|pending)"(.*)' rest=$payload
  while [[ $rest =~ $pattern ]]; do
    echo "$life ${BASH_REMATCH[1]} ${BASH_REMATCH[2]}"
    rest=${BASH_REMATCH[4]}
  done >background
}

decide() { echo '{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":'"$1"'}}'; }

# No permission rule matches a command that has a glob, a redirection or a variable before it.
allow_if_the_check() {
  field permission_mode && [[ $value == plan ]] && return
  field command && [[ \"$value\" == "$(<allowed-command)" ]] &&
    echo '{"hookSpecificOutput":{"hookEventName":"PreToolUse","permissionDecision":"allow"}}'
}

refusal() {
  if [[ $event == Elicitation ]]; then
    echo '{"hookSpecificOutput":{"hookEventName":"Elicitation","action":"decline"}}'
  else
    decide '{"behavior":"deny","message":"Nobody is here to approve this, so Hydra denied it. Go on without it if you can, and say in your answer what you could not do."}'
  fi
}

note_refusal() {
  if [[ $event == Elicitation ]]; then field message; else field command || field file_path || field url; fi
  printf '\n{"v":1,"life":%d,"tool":"%s","input":"%s"}\n' "$life" "$detail" "$value" >>denials
}

turn_state='' of_subagent=''
[[ -e turn ]] && read -r _ _ turn_state <turn
# The arguments of a tool come later, and may have a key of that name.
[[ ${payload:0:2048} =~ ^(.*)\"hook_event_name\" && ${BASH_REMATCH[1]} == *'"agent_id"'* ]] && of_subagent=1
[[ ! $of_subagent ]] && field permission_mode && echo "$value" >left-permission-mode

case $event in
  SessionStart)
    field session_id && printf '%s\n' "$value" >conversation.new && mv -f conversation.new conversation
    field source
    # Compaction comes in the middle of a turn and changes nothing about it.
    [[ $value == compact ]] && exit 0
    if [[ -e $life.ready ]]; then
      # A person has moved on to another conversation.
      : >prompted
      : >turn
    else
      [[ $CLAUDE_CODE_MESSAGING_SOCKET ]] && : >"$life.inbox"
      : >"$life.ready"
      await_tools
    fi
    ;;
  UserPromptSubmit)
    begin_turn
    rm -f "$life.asked"
    [[ -e reading ]] && await_first_reading
    if [[ -s background && $payload =~ \<task-notification\>..\<task-id\>([A-Za-z0-9_-]+) ]]; then
      grep -vF -e " ${BASH_REMATCH[1]} " background >background.new
      mv -f background.new background
    fi
    ;;
  PreToolUse | PostToolUse)
    field backgroundTaskId && echo "$life $value shell" >>background
    [[ $payload == *'"status":"async_launched"'* ]] && field agentId && echo "$life $value subagent" >>background
    field tool_name && detail=$value
    # A turn can go on after Stop, if a hook of the user's says so. A subagent's work is not a turn.
    [[ $event == PreToolUse && ! $of_subagent && (! -s turn || $turn_state) ]] && begin_turn
    [[ $event == PreToolUse && -e has-cost-limit ]] && await_meter
    [[ $event == PreToolUse && $detail == Bash && -s allowed-command ]] && allow_if_the_check
    # Nor does it undo the error at which the agent itself has stopped.
    [[ $of_subagent && $turn_state == failed ]] && event=''
    ;;
  PermissionRequest)
    field tool_name && detail=$value
    field permission_mode
    if [[ $value == plan && $detail =~ ^mcp__hydra__(reply|fetch_messages|send_to_thread|advance|extend_phase|set_description|list_sessions)$ ]]; then
      decide '{"behavior":"allow"}' # plan mode sets the allow rule aside, but talking changes nothing
      event=PreToolUse
    elif [[ $2 == unattended ]]; then
      note_refusal
      refusal
      event=PermissionDenied
    fi
    ;;
  Elicitation)
    field mcp_server_name && detail="a form of $value"
    if [[ $2 == unattended ]]; then
      note_refusal
      refusal
      event=PermissionDenied
    fi
    ;;
  PostModelSwitch)
    field source
    [[ $value != auto ]] && { field requested_model || field to_model; } && echo "$value" >left-model
    event=''
    ;;
  Stop)
    # Not yet at rest: a hook of the user's may send it back to work, and subagents may still be at theirs.
    echo "$life $HYDRA_AGENT_PID stopping" >turn
    field session_id && echo "$value" >answered
    list_background
    ;;
  StopFailure)
    field error && error=$value
    field last_assistant_message && detail=$value
    # Trying again after a refused login only makes it worse.
    if [[ $of_subagent ]]; then event=''
    elif [[ $error == authentication_failed ]]; then : >turn
    else echo "$life $HYDRA_AGENT_PID failed" >turn
    fi
    ;;
  SessionEnd)
    field reason
    [[ $value == prompt_input_exit ]] && : >"$life.quit"
    exit 0
    ;;
esac

[[ $event ]] && printf '{"v":1,"life":%d,"event":"%s","error":"%s","detail":"%s","id":%d}\n' \
  "$life" "$event" "$error" "$detail" $$ >"$life.hook.$$" && mv -f "$life.hook.$$" "$life.hook"
# The daemon watches this one file for all lives.
echo $$ >activity
# shellcheck source=/dev/null
[[ $3 == ask && $event == "$1" ]] && source ./ask.sh
exit 0
