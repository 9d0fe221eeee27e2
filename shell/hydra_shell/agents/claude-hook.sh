#!/bin/bash
# Notes one of the agent's hook events in files, so that it is known with the daemon down.
#
#   hook.sh EVENT [unattended]      with the event's JSON on standard input

cd -- "${0%/*}" || exit 0
umask 077
LC_ALL=C # the payload is cut at a byte, perhaps inside a character
event=$1 life=$HYDRA_LIFE detail='' error=''
# The agent waits for each hook, so this keeps to builtins where it can.
IFS='' read -r -d '' -n 16384 payload && cat >/dev/null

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

begin_turn() {
  echo "$life $HYDRA_AGENT_PID" >turn
  echo '[hydra] turn began' >>"$life.debug"
}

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
    ;;
  PreToolUse | PostToolUse)
    field tool_name && detail=$value
    # A turn can go on after Stop, if a hook of the user's says so. A subagent's work is not a turn.
    [[ $event == PreToolUse && ! -s turn ]] && ! field agent_id && begin_turn
    ;;
  PermissionRequest)
    field tool_name && detail=$value
    if [[ $2 == unattended ]]; then
      field command || field file_path || field url
      printf '\n{"v":1,"life":%d,"tool":"%s","input":"%s"}\n' "$life" "$detail" "$value" >>denials
      echo '{"hookSpecificOutput":{"hookEventName":"PermissionRequest","decision":{"behavior":"deny","message":"Nobody is here to approve this, so Hydra denied it. Go on without it if you can, and say in your answer what you could not do."}}}'
      event=PermissionDenied
    fi
    ;;
  Stop)
    : >turn
    ;;
  StopFailure)
    field error && error=$value
    field last_assistant_message && detail=$value
    # Trying again after a refused login only makes it worse.
    if [[ $error == authentication_failed ]]; then : >turn; else echo "$life $HYDRA_AGENT_PID failed" >turn; fi
    ;;
  SessionEnd)
    field reason
    [[ $value == prompt_input_exit ]] && : >"$life.quit"
    exit 0
    ;;
esac

printf '{"v":1,"life":%d,"event":"%s","error":"%s","detail":"%s","id":%d}\n' \
  "$life" "$event" "$error" "$detail" $$ >"$life.hook.$$" && mv -f "$life.hook.$$" "$life.hook"
# The daemon watches this one file for all lives.
echo $$ >activity
exit 0
