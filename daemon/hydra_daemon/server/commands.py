"""Operations as control commands: checks a request's params, and words its response."""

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
_NODE_ONLY = {"channel", "quiet", "ephemeral", "idleTtl", "withinDays", "attach", "destroy", "idempotencyTtl"}


async def respond(request: Frame, caller: Caller, dispatcher: Dispatcher) -> Frame:
    """Whatever goes wrong becomes the response's error, and costs nothing else."""
    command = request.get("command")
    response = {"type": "cli-response", "id": request.get("id"), "command": command, "version": __version__}
    try:
        return response | {"ok": True, "data": await _carry_out(request, caller, dispatcher)}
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


async def _carry_out(request: Frame, caller: Caller, dispatcher: Dispatcher) -> object:
    name, commands = str(request.get("command")), offered_to(caller.rank)
    if (operation := commands.get(name)) is None:
        raise UsageError(f"There is no command {one_line(name, 80)!r}.{did_you_mean(name, commands)}")
    result = dispatcher.begin(operation, caller, params_in(request, operation.params))
    return await result if dispatcher.takes_time(name) else result


async def encoded(response: Frame) -> bytes:
    operation = OPERATIONS.get(str(response["command"]))
    if operation and operation.large and response["ok"]:
        return await trio.to_thread.run_sync(_in_pieces, response)
    return wire.encode(
        response | {"data": msgspec.to_builtins(response["data"])} if response["ok"] else response
    )


def _in_pieces(value: object) -> bytes:
    """Each item of a list by itself, since one call of the encoder keeps all other threads waiting."""
    if isinstance(value, msgspec.Struct):
        value = {each.encode_name: getattr(value, each.name) for each in msgspec.structs.fields(value)}
    if isinstance(value, dict):
        return b"{%s}" % b",".join(
            b"%s:%s" % (wire.encode(key), _in_pieces(each)) for key, each in value.items()
        )
    if isinstance(value, list):
        return b"[%s]" % b",".join(wire.encode(msgspec.to_builtins(each)) for each in value)
    return wire.encode(value)


def params_in(request: Frame, kind: type[P]) -> P:
    params = request.get("params") or {}
    if isinstance(params, dict):
        params = {name: value for name, value in params.items() if name not in _NODE_ONLY}
    try:
        return msgspec.convert(params, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"Bad params for `{request.get('command')}`: {one_line(str(error))}.") from None
