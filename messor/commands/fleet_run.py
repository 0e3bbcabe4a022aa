"""Flashes a fleet and prepares a run without a camera, for both the commands and `Robots`."""

from collections.abc import Callable

from messor.core.errors import InputError
from messor.hardware.deploy import deployment
from messor.hardware.deploy.program import Program
from messor.hardware.fleet.connections import ConnectionManager
from messor.hardware.fleet.link_rate import check_link_rates
from messor.hardware.fleet.messages import FleetRunConfig
from messor.hardware.rig.session import RigSession


def flash_fleet(session: RigSession, programs: list[Program], on_flashed: Callable[[str], object]) -> None:
    """Store each robot's program, and call `on_flashed` with the label of each robot that confirms it.

    Raises LinkError afterwards if any robot failed.
    """
    with session.open_connections() as connections:
        deployment.flash_team(connections, programs, on_flashed=on_flashed)


def prepare_fleet_run(
    session: RigSession,
    connections: ConnectionManager,
    programs: list[Program],
    controller_name: str,
    duration_s: float | None,
    is_flashed: bool,
) -> FleetRunConfig:
    """Return the configuration of a run of `programs`. `duration_s` defaults to the length of their trial.

    Raises InputError if the rig cannot perform the run.
    """
    first_program = programs[0]
    if duration_s is None:
        step_count = first_program.steps
    else:
        step_count = max(1, round(duration_s * 1000 / first_program.period_ms))
    if is_flashed:
        deployment.check_flashable(session.rig, programs)
        deployment.check_trial_length(first_program, step_count)
        session.restore_flashed_programs(connections, programs)
    elif input_names := first_program.tracker_inputs:
        raise InputError(
            f"{controller_name} needs {', '.join(input_names)} from the overhead tracker. Use `messor trial`."
        )
    else:
        check_link_rates(connections, programs)
    return FleetRunConfig.from_programs(programs, step_count, is_flashed)
