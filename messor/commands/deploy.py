"""Implements `messor flash` and `messor drive`."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from messor.commands.console import print_event, print_message
from messor.commands.fleet_run import flash_fleet, prepare_fleet_run
from messor.commands.rig_session import open_rig_session
from messor.evolution.controller_loader import load_controller
from messor.hardware.deploy import deployment
from messor.hardware.deploy.program import Program
from messor.hardware.fleet.runner import run_fleet
from messor.hardware.rig.session import RigSession


def flash_robots(controller_name: str, rig_name: str) -> None:
    """Store the controller on each robot, and print those that confirmed it. Raises LinkError for others."""
    with _open_deployment(controller_name, rig_name) as (session, programs):
        flash_fleet(session, programs, lambda label: print(f"{label}: stored and read back"))
    for notice in session.get_flash_notices():
        print_message(notice)


def drive_robots(
    controller_name: str, rig_name: str, duration_s: float | None, is_flashed: bool, as_json: bool
) -> None:
    """Run the controller without a camera, and print each link's statistics. Raises if it is cut short."""
    with (
        _open_deployment(controller_name, rig_name) as (session, programs),
        session.open_connections() as connections,
    ):
        config = prepare_fleet_run(session, connections, programs, controller_name, duration_s, is_flashed)
        result = run_fleet(connections, config, print_event)
    rows = [
        statistics.to_summary_dict(result.seconds, config.period_s) for statistics in result.link_statistics
    ]
    if as_json:
        summary = {"seconds": round(result.seconds, 3), "cut_short_by": result.cut_short_by, "robots": rows}
        print(json.dumps(summary))
    else:
        for row in rows:
            print(_format_link_statistics(row))
    result.check_ending("run")


def _format_link_statistics(row: dict[str, Any]) -> str:
    template = "{robot}: {rate_hz:.1f} Hz, {missed} periods missed, lost {losses} times"
    if row["rate_hz"]:
        template += ", lateness {lateness_ms:.1f} ms, exchange {exchange_ms:.0f} ms"
    return template.format(**row)


@contextmanager
def _open_deployment(controller_name: str, rig_name: str) -> Iterator[tuple[RigSession, list[Program]]]:
    """Yield the rig's session, and the controller compiled for each of its robots."""
    controller = load_controller(controller_name)
    task, _ = deployment.get_task(controller, controller_name)
    with open_rig_session(rig_name, task) as session:
        programs = deployment.compile_programs(controller, controller_name, session.rig)
        genome_count = len(controller.genomes)
        if genome_count not in (1, len(programs)):
            print_message(
                f"The controller has {genome_count} genomes and the rig {len(programs)} robots, which take "
                "them in turn."
            )
        yield session, programs
