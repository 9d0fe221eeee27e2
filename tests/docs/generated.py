"""The reference's Markdown for the commands, the settings and the built-in protocols."""

import inspect
import re

import click

from docs.pages import ROOT
from hydra_daemon.cli.main import hydra
from hydra_daemon.runs.catalogue import BUILT_IN, find_protocol

_FEWEST_SHARED_FLAGS = 3


def table(rows):
    head, *body = ("| " + " | ".join(row) + " |\n" for row in rows)
    return head + "|---" * (head.count("|") - 1) + "|\n" + "".join(body)


def each_command(context=None):
    """Yields the context of every command that can be run, such as `hydra task add`."""
    context = context or click.Context(hydra, info_name="hydra")
    for name in context.command.list_commands(context):
        command = context.command.get_command(context, name)
        inner = click.Context(command, parent=context, info_name=name)
        yield from each_command(inner) if isinstance(command, click.Group) else [inner]


def commands():
    contexts, described, subject = list(each_command()), {}, None
    without = [f"`{each.info_name}`" for each in contexts if "--json" not in _flag_names(each)]
    parts = [f"Every command takes [`--json`](json.md), except {', '.join(without)}."]
    subjects = _subjects()
    for context in contexts:
        if subject != (subject := subjects[context.command_path.split()[1]]):
            parts.append(f"## {subject}")
        usage = [each for each in context.command.collect_usage_pieces(context) if each != "[OPTIONS]"]
        parts.append(f"### `{' '.join([context.command_path, *usage])}`")
        parts.append(" ".join(inspect.cleandoc(context.command.help).split()))
        parts.append(_flag_list(context, described))
    return "\n\n".join(filter(None, parts))


def _subjects():
    """Returns the heading of `hydra --help` under which each command stands."""
    formatter = click.HelpFormatter(width=1000)
    hydra.format_commands(click.Context(hydra), formatter)
    sections = re.findall(r"^(\S.*):\n((?: .*\n)+)", formatter.getvalue(), re.MULTILINE)
    return {line.split()[0]: heading for heading, lines in sections for line in lines.splitlines()}


def _flag_names(context):
    return [name for param in context.command.params for name in param.opts]


def _flag_list(context, described):
    """Flags that an earlier command has too are only named. `described` has each command's flags so far."""
    options = [each for each in context.command.params if isinstance(each, click.Option) and not each.hidden]
    flags = {
        next(name for name in each.opts if name.startswith("--")): _flag(each, context)
        for each in options
        if "--json" not in each.opts
    }
    own, lines = dict(flags), []
    while described:
        earlier = max(described, key=lambda path: len(own.items() & described[path].items()))
        shared = [name for name, line in own.items() if described[earlier].get(name) == line]
        if len(shared) < _FEWEST_SHARED_FLAGS:
            break
        lines.append(f"As for `{earlier}`: " + ", ".join(f"`{name}`" for name in shared) + ".")
        own = {name: line for name, line in own.items() if name not in shared}
    described[context.command_path] = flags
    return "\n".join(f"- {line}" for line in (*own.values(), *lines))


def _flag(option, context):
    usage = option.get_help_record(context)[0]
    return f"`{usage}` {option.help}" if option.help else f"`{usage}`"


def settings():
    """They come from .env.example, which a test holds to the defaults in base/config.py."""
    parts = []
    for section in (ROOT / ".env.example").read_text().split("\n## ")[1:]:
        opening, _, body = section.partition("\n\n")
        heading, _, remark = opening.partition("\n")
        rows = [
            (f"`{name}`", f"`{default}`" if default else "", _uncommented(comment))
            for comment, name, default in re.findall(r"((?:# .*\n)+)#(\w+)=(.*)", body)
        ]
        parts += [f"## {heading}", _uncommented(remark), table([("setting", "default", "meaning"), *rows])]
    return "\n\n".join(part.strip() for part in parts if part)


def _uncommented(comment):
    return " ".join(line.removeprefix("# ") for line in comment.splitlines())


def protocols():
    rows = [("protocol", "phase", "actor", "window", "leads to")]
    for path in sorted(BUILT_IN.glob("*.toml")):
        protocol = find_protocol(str(path), BUILT_IN)
        for number, (name, phase) in enumerate(protocol.phases.items()):
            edges = {f"`{verdict}`: ": edge for verdict, edge in phase.verdicts.items()}
            edges |= {"": phase.next, "timeout: ": phase.timeout}
            rows.append(
                (
                    "" if number else f"`{protocol.name}`",
                    f"`{name}`{' *' if phase.summary else ''}",
                    phase.actor + (" (the owner)" if protocol.owner == phase.actor != "owner" else ""),
                    f"{phase.window / 60:g}m",
                    "; ".join(label + _target(edge) for label, edge in edges.items() if edge),
                )
            )
    return table(rows)


def _target(edge):
    return f"{edge.to} in a new round, or {edge.last_round} after the last" if edge.last_round else edge.to
