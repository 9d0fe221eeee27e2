"""The `doctor` command, which prints the findings of the checks in doctor_checks.py."""

import os
import sys

import click

from hydra_daemon.agents.reports import Finding
from hydra_daemon.base.paths import StateDir
from hydra_daemon.base.text import harmless
from hydra_daemon.cli.doctor_checks import run_checks
from hydra_daemon.cli.output import json_option, report

_COLOURS = {"ok": "green", "warning": "yellow", "problem": "red"}


@click.command(epilog="Example: hydra doctor --notify")
@click.option("--notify", is_flag=True, help="Also send a notification to each URL in HYDRA_NOTIFY.")
@json_option
def doctor(notify: bool, as_json: bool) -> None:
    """Check the set-up, and say how to mend it. Changes nothing. Exits 1 if there is a problem."""
    findings = list(run_checks(StateDir(), notify=notify))
    report([finding._asdict() for finding in findings], as_json, lambda: _print_findings(findings))
    sys.exit(any(finding.status == "problem" for finding in findings))


def _print_findings(findings: list[Finding]) -> None:
    width = max(len(finding.check) for finding in findings)
    for check, status, detail, remedy in findings:
        label = f"{status:<7}"
        label = label if os.environ.get("NO_COLOR") else click.style(label, fg=_COLOURS[status])
        click.echo(f"{label}  {harmless(f'{check:<{width}}  {detail}')}")
        if remedy:
            click.echo(f"{'':<{width + 11}}{harmless(remedy)}")
