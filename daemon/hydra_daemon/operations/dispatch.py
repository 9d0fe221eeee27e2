"""Control commands by name: checks their params, and words their answers."""

import inspect
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any, TypeVar

import msgspec

from hydra_daemon import __version__
from hydra_daemon.base.text import did_you_mean, one_line
from hydra_daemon.base.wire import Frame
from hydra_daemon.errors import HydraError, UsageError

log = logging.getLogger(__name__)

P = TypeVar("P", bound=msgspec.Struct)
Seq = Annotated[int, msgspec.Meta(ge=0, le=2**62)]
Limit = Annotated[int, msgspec.Meta(ge=1, le=2**31)]

# The Node project's command line sends these, and they mean nothing without its chat gateways.
_NODE_ONLY = {"channel", "quiet", "ephemeral", "idleTtl", "withinDays", "attach", "destroy", "idempotencyTtl"}


class Params(msgspec.Struct, rename="camel", kw_only=True, forbid_unknown_fields=True):
    """A misspelt param is refused: ignoring `disallowedTool` would be worse."""


class Commands:
    def __init__(self) -> None:
        self._commands: dict[str, tuple[type[msgspec.Struct], Callable[[Any], object]]] = {}

    def add(self, name: str, params: type[P], handler: Callable[[P], object]) -> None:
        """Plain handlers run in the order of their requests. Async ones run side by side."""
        self._commands[name] = (params, handler)

    def takes_time(self, request: Frame) -> bool:
        command = self._commands.get(str(request.get("command")))
        return command is not None and inspect.iscoroutinefunction(command[1])

    async def answer(self, request: Frame) -> Frame:
        with answering(request) as response:
            name = str(request.get("command"))
            if name not in self._commands:
                raise UsageError(
                    f"There is no command {one_line(name, 80)!r}.{did_you_mean(name, self._commands)}"
                )
            kind, handler = self._commands[name]
            data = handler(params_of(request, kind))
            response["data"] = msgspec.to_builtins(await data if inspect.isawaitable(data) else data)
        return response


def params_of(request: Frame, kind: type[P]) -> P:
    params = request.get("params") or {}
    if isinstance(params, dict):
        params = {name: value for name, value in params.items() if name not in _NODE_ONLY}
    try:
        return msgspec.convert(params, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UsageError(f"Bad params for `{request.get('command')}`: {one_line(str(error))}.") from None


@contextmanager
def answering(request: Frame) -> Iterator[Frame]:
    """The response to a request. Whatever goes wrong inside becomes its error, and costs nothing else."""
    response = {
        "type": "cli-response",
        "id": request.get("id"),
        "command": request.get("command"),
        "ok": True,
        "version": __version__,
    }
    try:
        yield response
    except HydraError as error:
        response.update(ok=False, error=str(error), exitCode=error.exit_code)
    except Exception as error:
        log.exception("A fault in the command %s", request.get("command"))
        response.update(ok=False, error=f"A fault in the daemon: {error!r}. See daemon.log.", exitCode=1)
