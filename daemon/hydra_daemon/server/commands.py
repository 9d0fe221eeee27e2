"""Answers one control request: finds its operation, checks the params, runs it, and encodes the response."""

import logging

import msgspec
import trio

from hydra_daemon import __version__
from hydra_daemon.api.operation import P
from hydra_daemon.api.table import OPERATIONS, SAVE_BOARD, offered_to
from hydra_daemon.base import wire
from hydra_daemon.base.text import did_you_mean, one_line
from hydra_daemon.base.wire import Frame
from hydra_daemon.errors import EditConflict, HydraError, NeedsPerson, UsageError
from hydra_daemon.operations.dispatch import Caller, Dispatcher

log = logging.getLogger(__name__)

# The Node project's command line sends these, and they mean nothing without its chat gateways.
_IGNORED_NODE_PARAMS = {
    "channel",
    "quiet",
    "ephemeral",
    "idleTtl",
    "withinDays",
    "attach",
    "destroy",
    "idempotencyTtl",
}


async def respond(request: Frame, caller: Caller, dispatcher: Dispatcher) -> Frame:
    """Runs the request and returns its response.

    Any failure becomes the response's error, and is not raised.
    """
    command = request.get("command")
    response = {"type": "cli-response", "id": request.get("id"), "command": command, "version": __version__}
    try:
        return response | {"ok": True, "data": await _run_command(request, caller, dispatcher)}
    except HydraError as error:
        if isinstance(error, EditConflict) or command == SAVE_BOARD.name:
            response["conflicts"] = error.conflicts if isinstance(error, EditConflict) else []
        if isinstance(error, NeedsPerson) and error.question:
            response["question"] = error.question
        return response | {"ok": False, "error": str(error), "exitCode": error.exit_code}
    except Exception as error:
        log.exception("A fault in the command %s", command)
        text = f"A fault in the daemon: {error!r}. See daemon.log."
        return response | {"ok": False, "error": text, "exitCode": 1}


async def _run_command(request: Frame, caller: Caller, dispatcher: Dispatcher) -> object:
    name, commands = str(request.get("command")), offered_to(caller.rank)
    if (operation := commands.get(name)) is None:
        raise UsageError(f"There is no command {one_line(name, 80)!r}.{did_you_mean(name, commands)}")
    result = dispatcher.begin(operation, caller, parse_params(request, operation.params))
    return await result if dispatcher.takes_time(name) else result


async def encode_response(response: Frame) -> bytes:
    """Returns the response as JSON. A large result is encoded in a thread, to keep the event loop free."""
    operation = OPERATIONS.get(str(response["command"]))
    if operation and operation.large and response["ok"]:
        return await trio.to_thread.run_sync(_encode_in_pieces, response)
    return wire.encode(
        response | {"data": msgspec.to_builtins(response["data"])} if response["ok"] else response
    )


def _encode_in_pieces(value: object) -> bytes:
    """Encodes each item of a list by itself, since one long call of the encoder blocks all other threads."""
    if isinstance(value, msgspec.Struct):
        value = {each.encode_name: getattr(value, each.name) for each in msgspec.structs.fields(value)}
    if isinstance(value, dict):
        return b"{%s}" % b",".join(
            b"%s:%s" % (wire.encode(key), _encode_in_pieces(each)) for key, each in value.items()
        )
    if isinstance(value, list):
        return b"[%s]" % b",".join(wire.encode(msgspec.to_builtins(each)) for each in value)
    return wire.encode(value)


def parse_params(request: Frame, kind: type[P]) -> P:
    """Returns the request's params as the struct `kind`, or raises UsageError."""
    params = request.get("params") or {}
    if isinstance(params, dict):
        params = {name: value for name, value in params.items() if name not in _IGNORED_NODE_PARAMS}
    try:
        return msgspec.convert(params, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"Bad params for `{request.get('command')}`: {one_line(str(error))}.") from None
