#!/bin/bash
# Stands in for Claude Code under its real profile: runs its first argument, which calls the real hook.sh
# and writes a status file and a transcript as Claude Code does.
# shellcheck disable=SC2317 # the argument calls these

read -r conversation <"$HYDRA_SESSION_DIR/conversation"
mkdir -p "$CLAUDE_CONFIG_DIR/sessions" "$CLAUDE_CONFIG_DIR/projects/here"
# The SessionStart hook waits for this line.
echo 'MCP server "hydra": Channel notifications skipped' >>"$HYDRA_DEBUG_LOG"

hook() { bash "$HYDRA_SESSION_DIR/hook.sh" "$1" attended <<<"{\"session_id\":\"$conversation\"${2:+,$2}}"; }
status() { echo "{\"status\":\"$1\",\"waitingFor\":\"$2\"}" >"$CLAUDE_CONFIG_DIR/sessions/$$.json"; }
entry() { echo "$1" >>"$CLAUDE_CONFIG_DIR/projects/here/$conversation.jsonl"; }

start() { status idle && hook SessionStart '"source":"startup"'; }
turn() { status busy && hook UserPromptSubmit && entry '{"type":"user","message":{"content":"Go."}}'; }
tool() { hook PreToolUse "\"tool_name\":\"$1\""; }
reply() {
  entry '{"type":"assistant","timestamp":"2999","message":{"id":"'"$RANDOM"'","usage":{"output_tokens":'"$1"'}}}'
}
# Waits for an answer as the real hook does, and appends what the agent is told to the file `told`.
ask() {
  local payload="{\"session_id\":\"$conversation\",${3:+\"agent_id\":\"$3\",}\"hook_event_name\":\"$1\",$2}"
  [[ $3 || $1 == Elicitation ]] || status waiting
  bash "$HYDRA_SESSION_DIR/hook.sh" "$1" attended ask <<<"$payload" >>told
}
ask_to_run() { ask PermissionRequest '"tool_name":"Bash","tool_input":{"command":"'"$1"'"}' "$2" && status busy; }
finish() { hook Stop && status idle; }
fail() { hook StopFailure "\"error\":\"$1\",\"last_assistant_message\":\"$2\"" && status idle; }
# Waits for a file that the test makes in the working directory.
cue() { until [[ -e $1 ]]; do sleep 0.05; done; }
sit() { exec sleep 1000; }

eval "$1"
