"""The `install` and `uninstall` commands, which add and remove the login service that runs the daemon."""

import os
from contextlib import suppress

import click

from hydra_daemon.base.config import SETTINGS, load_config
from hydra_daemon.base.paths import StateDir
from hydra_daemon.cli.connecting import connect_to_any_version, start_service
from hydra_daemon.cli.output import json_option, report, say
from hydra_daemon.errors import HydraError
from hydra_daemon.host.instance import end_daemon, running_pid
from hydra_daemon.host.service import MANAGERS, Service, lingers, service_for


@click.command(epilog="Example: hydra install")
@click.option(
    "--print", "only_print", is_flag=True, help="Print the service's definition, and change nothing."
)
@click.option("--manager", type=click.Choice(list(MANAGERS)), help="Default: launchd on macOS, else systemd.")
@json_option
def install(only_print: bool, manager: str | None, as_json: bool) -> None:
    """Run the daemon as a login service, which brings it back after a crash or a reboot."""
    state = StateDir()
    service = service_for(state, manager)
    if only_print:
        click.echo(service.definition(), nl=False)
        return
    if not service.reachable():
        raise HydraError(
            f"This login has no {service.manager} to run a user's service, so nothing was installed."
            "\nRun `hydra up --foreground` from your own service manager, or `hydra up` from cron's @reboot."
        )
    state.create()
    load_config(state, {})  # A bad setting raises here, before the daemon that works is ended.
    was_installed, was_running = service.file.exists(), running_pid(state) is not None
    service.write()
    try:
        service.enable()
        end_daemon(state)
        start_service(service, state).close()
    except HydraError:
        if not was_installed:
            _undo_install(service)
            if was_running:
                connect_to_any_version(start=True).close()
        raise
    cautions = []
    if service.manager == "systemd" and not lingers():
        cautions.append("Linger is off, so your last logout ends the agents. Run: loginctl enable-linger")
    if unseen := [name for name in SETTINGS if os.environ.get(name)]:
        cautions.append(f"The service does not see this shell's {', '.join(unseen)}. Use {state.env_file}.")
    data = {
        "service": service.name,
        "file": str(service.file),
        "pid": running_pid(state),
        "cautions": cautions,
    }
    report(data, as_json, f"Installed {service.file}. The daemon runs as {service.name}, pid {data['pid']}.")
    for caution in cautions:
        say(caution, err=True)


@click.command(epilog="Example: hydra uninstall")
@click.option("--manager", type=click.Choice(list(MANAGERS)), help="Default: launchd on macOS, else systemd.")
@json_option
def uninstall(manager: str | None, as_json: bool) -> None:
    """Remove the login service. The daemon and the agents keep running."""
    state = StateDir()
    service = service_for(state, manager)
    if not service.file.exists():
        report({"removed": None}, as_json, "No login service is installed.")
        return
    was_running = running_pid(state) is not None
    service.remove()
    if was_running:
        end_daemon(state)
        connect_to_any_version(start=True).close()
    report({"removed": str(service.file)}, as_json, f"Removed {service.file}. Agents keep running.")


def _undo_install(service: Service) -> None:
    """Removes a service whose installation failed, even if its manager refuses."""
    with suppress(HydraError):
        service.remove()
    service.file.unlink(missing_ok=True)
