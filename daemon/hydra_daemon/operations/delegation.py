"""The tools with which an agent starts, watches and stops children of its own."""

from typing import Annotated

from msgspec import Meta, Struct
from msgspec.structs import replace

from hydra_daemon.agents.install import check_startable
from hydra_daemon.agents.launch import COMMAND, LaunchSettings, Options
from hydra_daemon.base.text import harmless, last_lines, one_line
from hydra_daemon.errors import HydraError
from hydra_daemon.messages.mailbox import Mailbox
from hydra_daemon.operations.toolbox import Toolbox
from hydra_daemon.sessions.fleet import Fleet
from hydra_daemon.sessions.session import TrackedSession
from hydra_daemon.store.messages import HYDRA

_MOST_LINES = 500
_MOST_QUOTED = 100
_CHILD_INSTRUCTIONS = (
    "The agent {parent} started you for one task, and does not see your terminal. When you are done, or"
    ' need an answer, call the hydra tool send_to_thread with the target "parent".'
)

_Source = Annotated[str, Meta(description="Your name or a child's: copy that conversation.")]


class Spawn(Struct):
    topic: Annotated[str, Meta(description="The whole task: the child knows nothing else.")]
    name: str | None = None
    model: str | None = None
    read_only: Annotated[bool, Meta(description="Take away its editing tools.")] = False
    read_thread: Annotated[bool | int, Meta(description="Quote it your thread's last messages.")] = False
    fork_from: _Source | None = None
    worktree: Annotated[str | bool, Meta(description="Not supported.")] | None = None


class Peek(Struct):
    name: str
    lines: int = 50


class Kill(Struct):
    session_id: Annotated[str, Meta(description="The child's id or name.")] | None = None
    thread_id: str | None = None


def add_delegation(toolbox: Toolbox, fleet: Fleet, mailbox: Mailbox) -> None:
    def offered(session: TrackedSession) -> bool:
        return not session.row.guest

    def tell_parent(child: TrackedSession) -> None:
        if (parent := fleet.get(child.row.parent)) and not parent.ended:
            news = f"Your child session {child.name} has ended as {child.state}: {child.ending()}"
            mailbox.post(parent, HYDRA, news, capped=False)

    tools = _Delegation(fleet)
    toolbox.add(
        "spawn_session",
        "Start a child agent in your directory, with your permissions or fewer. You are told when it ends.",
        Spawn,
        tools.spawn,
        offered=offered,
    )
    toolbox.add("peek_session", "Read the screen of a child of yours.", Peek, tools.peek, offered=offered)
    toolbox.add("kill_session", "Stop a child of yours.", Kill, tools.kill, offered=offered)
    fleet.on_end.append(tell_parent)


def kin(fleet: Fleet, session: TrackedSession, reference: str) -> TrackedSession:
    """The session itself or a child of it, by name, id or thread."""
    children = (each for each in reversed(list(fleet)) if each.row.parent == session.id)
    for each in (session, *children):
        if reference in (each.id, each.name, each.row.thread_id):
            return each
    raise HydraError(f"{one_line(reference, 80)!r} is neither this session nor one of its own children.")


class _Delegation:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet

    def spawn(self, parent: TrackedSession, call: Spawn) -> str:
        if not call.topic.strip():
            raise HydraError("the topic is empty.")
        if call.worktree:
            raise HydraError("a child works in its parent's directory; leave `worktree` out.")
        self._check_room(parent)
        launch = self._inherit(
            parent, Options(prompt=call.topic + self._quote(parent, call), model=call.model)
        )
        launch = replace(
            launch,
            restart="on-failure",
            read_only=launch.read_only or call.read_only,
            instructions=_CHILD_INSTRUCTIONS.format(parent=parent.name),
            fork_from=self._conversation_of(parent, call.fork_from) if call.fork_from else None,
        )
        check_startable(launch)
        name = call.name or self._fleet.free_name(f"{parent.name[:50]}-child", numbered=True)
        child = self._fleet.create(launch, name, parent=parent.id, description=one_line(call.topic, 120))
        return (
            f"session spawned (name: {child.name}, session_id: {child.id}, thread_id: {child.row.thread_id})"
        )

    async def peek(self, parent: TrackedSession, call: Peek) -> str:
        lines = min(max(call.lines, 1), _MOST_LINES)
        screen = await self._fleet.screen(self._child(parent, call.name), history=lines)
        return harmless(last_lines(screen, lines)) or "(the screen is empty)"

    async def kill(self, parent: TrackedSession, call: Kill) -> str:
        if not (reference := call.session_id or call.thread_id):
            raise HydraError("give a session_id or a thread_id.")
        child = self._child(parent, reference)
        self._fleet.stop(child, f"stopped by its parent, {parent.name}")
        await child.stopped()
        return f"killed session {child.id}"

    def _child(self, parent: TrackedSession, reference: str) -> TrackedSession:
        if (child := kin(self._fleet, parent, reference)) is parent:
            raise HydraError("that is this session, not one of its own children.")
        return child

    def _check_room(self, parent: TrackedSession) -> None:
        config = self._fleet.config.reload_quietly()
        depth, ancestor = 1, self._fleet.get(parent.id)
        while ancestor and ancestor.row.parent and depth <= config.max_depth:
            depth, ancestor = depth + 1, self._fleet.get(ancestor.row.parent)
        if depth > config.max_depth:
            raise HydraError(
                f"the limit on the depth of delegation is {config.max_depth} (HYDRA_MAX_DEPTH)."
                " Do this task yourself."
            )
        children = sum(each.row.parent == parent.id and not each.ended for each in self._fleet)
        if children >= config.max_children:
            raise HydraError(
                f"the limit is {config.max_children} live children (HYDRA_MAX_CHILDREN)."
                " Stop one with kill_session first."
            )

    def _inherit(self, parent: TrackedSession, options: Options) -> LaunchSettings:
        base = parent.launch
        if base and base.agent != COMMAND:
            # The profile as the parent got it: the file may allow more by now.
            return replace(self._fleet.plan(options, base), profile=base.profile)
        # What this parent may do is not known, so its child must ask a person for everything.
        unknown = replace(
            options, cwd=parent.row.cwd, env=base.env if base else None, permission_mode="manual"
        )
        return self._fleet.plan(unknown)

    def _quote(self, parent: TrackedSession, call: Spawn) -> str:
        count = 20 if call.read_thread is True else min(max(call.read_thread, 0), _MOST_QUOTED)
        messages = self._fleet.store.messages.latest(parent.row.thread_id, count)
        quoted = "".join(f"\n{message.sender}: {message.text}" for message in messages)
        return f"\n\nThe last messages in the thread of {parent.name}:{quoted}" if quoted else ""

    def _conversation_of(self, parent: TrackedSession, reference: str) -> str:
        source = kin(self._fleet, parent, reference)
        if not (source.row.conversation and source.claude_home):
            raise HydraError(f"{source.name} has no conversation that can be forked.")
        return source.row.conversation
