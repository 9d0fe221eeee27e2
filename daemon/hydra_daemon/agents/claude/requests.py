"""Translates the payload of a waiting hook into a question, and a person's reply into that hook's output.

A payload with a `tool_name` comes from the hook PermissionRequest, and is a permission, a choice or a plan.
One without comes from the hook Elicitation, and is a form of an MCP server's.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hydra_daemon.agents.asking import AgentQuestion, Reply
from hydra_daemon.model import QuestionPart

Payload = dict[str, Any]

CHOICE_TOOL, PLAN_TOOL = "AskUserQuestion", "ExitPlanMode"

_DENIED = "A person denied this. Do not try it again in another way."
_REFUSALS = {PLAN_TOOL: "A person sent the plan back.", CHOICE_TOOL: "A person chose not to answer."}
_EDITS = "all edits without asking (acceptEdits)"
_TYPES = ("string", "number", "integer", "boolean")


def question_in(payload: Payload, key: str, at: float) -> AgentQuestion:
    subagent = str(payload.get("agent_type") or "subagent") if "agent_id" in payload else None
    if "tool_name" not in payload:
        return replace(_form(payload, key, at), subagent=subagent)
    tool, given = str(payload["tool_name"]), dict(payload["tool_input"])
    asked = AgentQuestion(
        key, "permission", tool, given, "", at, subagent=subagent, hides_dialog=bool(subagent)
    )
    if tool == CHOICE_TOOL:
        parts = tuple(map(_choice, given["questions"]))
        return replace(asked, kind="choice", text="\n".join(each.text for each in parts), parts=parts)
    if tool == PLAN_TOOL:
        details = {name: value for name, value in given.items() if name not in ("plan", "planFilePath")}
        return replace(
            asked,
            kind="plan",
            text=str(given.get("plan", "")),
            details=details,
            always=_EDITS,
        )
    main_key = next(
        (name for name in ("command", "file_path", "url") if isinstance(given.get(name), str)), None
    )
    details = {name: value for name, value in given.items() if name != main_key}
    always = "; ".join(_describe_grants(payload)) or None
    return replace(asked, text=given[main_key] if main_key else "", details=details, always=always)


def output_for(payload: Payload, reply: Reply) -> str:
    """Returns the JSON that the hook prints to give the agent the reply.

    It never sets `interrupt`, which would abort the tool if a person had already said Yes in the pane.
    """
    if "tool_name" not in payload:
        action = (
            {"action": "decline"} if reply.verb == "deny" else {"action": "accept", "content": reply.values}
        )
        return json.dumps({"hookSpecificOutput": {"hookEventName": "Elicitation", **action}})
    decision = _decision(payload, reply)
    return json.dumps({"hookSpecificOutput": {"hookEventName": "PermissionRequest", "decision": decision}})


def rules_in(payload: Payload) -> list[str]:
    """Returns the permission rules that a reply of `always` grants, as a settings file writes them."""
    rules = (rule for each in _suggestions(payload) if each["type"] == "addRules" for rule in each["rules"])
    return [_rule_text(rule["toolName"], rule.get("ruleContent")) for rule in rules]


def _rule_text(tool: str, content: str | None) -> str:
    return "{}({})".format(tool, re.sub(r"[\\()]", r"\\\g<0>", content)) if content else tool


def _decision(payload: Payload, reply: Reply) -> dict[str, Any]:
    tool, given = payload["tool_name"], payload["tool_input"]
    if reply.verb == "deny":
        refusal = _REFUSALS.get(tool, _DENIED)
        return {
            "behavior": "deny",
            "message": f"A person said no: {reply.message}" if reply.message else refusal,
        }
    # These two tools ignore an allow that has no input.
    if tool == CHOICE_TOOL:
        return {"behavior": "allow", "updatedInput": given | {"answers": reply.values}}
    if tool == PLAN_TOOL:
        mode = {"type": "setMode", "mode": "acceptEdits", "destination": "session"}
        return {
            "behavior": "allow",
            "updatedInput": given,
            "updatedPermissions": [mode] if reply.verb == "always" else [],
        }
    return {
        "behavior": "allow",
        **({"updatedPermissions": _suggestions(payload)} if reply.verb == "always" else {}),
    }


def _suggestions(payload: Payload) -> list[dict[str, Any]]:
    """Returns the permissions that Claude Code suggests granting, each for this session alone.

    Any other destination would be one of the user's files.
    """
    known = ("addRules", "addDirectories", "setMode")
    suggested = (each for each in payload.get("permission_suggestions") or () if each.get("type") in known)
    return [
        each | {"destination": "session"} for each in suggested if each.get("behavior", "allow") == "allow"
    ]


def _describe_grants(payload: Payload) -> Iterator[str]:
    """Yields, in words for a person, each thing that a reply of `always` grants."""
    yield from rules_in(payload)
    for each in _suggestions(payload):
        yield from (f"access to {directory}, until it restarts" for directory in each.get("directories", ()))
        if each["type"] == "setMode":
            yield _EDITS if each["mode"] == "acceptEdits" else f"the permission mode {each['mode']}"


def _choice(question: dict[str, Any]) -> QuestionPart:
    text, options = str(question["question"]), question.get("options", ())
    return QuestionPart(
        name=text,
        text=text,
        options=[str(each["label"]) for each in options],
        descriptions=[str(each.get("description", "")) for each in options],
        multiple=bool(question.get("multiSelect")),
    )


def _form(payload: Payload, key: str, at: float) -> AgentQuestion:
    schema = payload.get("requested_schema") or {}
    parts = tuple(
        _field(name, each, name in schema.get("required", ()))
        for name, each in schema.get("properties", {}).items()
    )
    details = {"url": payload["url"]} if payload.get("url") else {}
    server, message = str(payload["mcp_server_name"]), str(payload["message"])
    return AgentQuestion(key, "form", server, schema, message, at, details, parts, hides_dialog=True)


def _field(name: str, schema: dict[str, Any], required: bool) -> QuestionPart:
    item = schema.get("items", schema)
    titled = (each["const"] for each in (*item.get("oneOf", ()), *item.get("anyOf", ())))
    return QuestionPart(
        name=name,
        text=str(schema.get("description") or schema.get("title") or name),
        options=[str(each) for each in item.get("enum") or titled],
        multiple=schema.get("type") == "array",
        type=schema["type"] if schema.get("type") in _TYPES else "string",
        required=required,
    )
