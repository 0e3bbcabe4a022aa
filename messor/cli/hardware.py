"""Declares the commands that act on robots without a camera."""

from pathlib import Path
from typing import Annotated

import typer

from messor.cli.help_format import CommandGroup
from messor.cli.options import (
    RIG_HELP,
    ControllerArgument,
    ControllerOrTrialArgument,
    DurationOption,
    JsonOption,
    RigOption,
)
from messor.hardware.trials.paths import is_trial
from messor.reports.suffixes import C_HEADER_SUFFIXES, INTEL_HEX_SUFFIXES, check_output_path

app = CommandGroup()
firmware_app = CommandGroup("Build, install or remove Messor's firmware.")
app.add_typer(firmware_app, name="firmware")

BoardArgument = Annotated[
    str, typer.Argument(metavar="BOARD", help="The kind of board: reference or elisa3.")
]
PortArgument = Annotated[str, typer.Argument(metavar="PORT", help="The board's USB serial port.")]


@app.command()
def robots(
    ports: Annotated[
        list[str] | None,
        typer.Argument(metavar="[PORT]...", help="The ports to probe. Default: those of robots on USB."),
    ] = None,
    kind: Annotated[
        str | None, typer.Option("--robot", metavar="KIND", help="The kind of robot. Default: try each kind.")
    ] = None,
    is_live: Annotated[bool, typer.Option("--live", help="Keep showing the sensors until Ctrl-C.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Find and identify robots, and show their sensors."""
    from messor.commands.robots import show_robots

    show_robots(ports or [], kind, is_live, as_json)


@app.command()
def flash(controller_name: ControllerArgument, rig_name: RigOption) -> None:
    """Store a genome on each robot, and read it back."""
    from messor.commands.deploy import flash_robots

    flash_robots(controller_name, rig_name)


@app.command()
def drive(
    controller_name: ControllerArgument,
    rig_name: RigOption,
    duration_s: DurationOption = None,
    is_flashed: Annotated[
        bool, typer.Option("--flashed", help="Run the stored weights on the robots, and only monitor them.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Run a controller on the robots."""
    from messor.commands.deploy import drive_robots

    drive_robots(controller_name, rig_name, duration_s, is_flashed, as_json)


@app.command()
def stop(
    ports: Annotated[
        list[str] | None, typer.Argument(metavar="[PORT]...", help="Robots to stop without a rig file.")
    ] = None,
    rig_name: Annotated[str | None, typer.Option("--rig", metavar="RIG", help=RIG_HELP)] = None,
) -> None:
    """Stop every robot, whatever started it, and confirm that it stays still."""
    if not (rig_name or ports):
        raise typer.BadParameter("give --rig, or the robots' ports.")
    from messor.commands.stop import stop_rig

    stop_rig(rig_name, ports or [])


@app.command()
def export(
    source: ControllerOrTrialArgument,
    output_path: Annotated[
        Path,
        typer.Option(
            "--out", metavar="FILE.h|DIR", help="The header of a controller, or a directory for a trial."
        ),
    ],
) -> None:
    """Write a controller as a self-contained C header, or a trial as CSV files."""
    if is_trial(source):
        from messor.commands.recordings import export_tables

        export_tables(Path(source), output_path)
        return
    check_output_path(output_path, C_HEADER_SUFFIXES, inputs=[source])
    from messor.core.files import write_text
    from messor.evolution.controller_loader import load_controller
    from messor.hardware.deploy.c_header import format_c_header

    write_text(output_path, format_c_header(load_controller(source), source))
    print(f"Wrote {output_path}")


@firmware_app.command()
def build(
    board: BoardArgument,
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE.hex", help="The firmware image, as Intel HEX.")
    ],
) -> None:
    """Compile the firmware, to install it with another programmer."""
    check_output_path(output_path, INTEL_HEX_SUFFIXES)
    from messor.core.files import write_text
    from messor.hardware.drivers import get_driver_class
    from messor.hardware.firmware.build import build_firmware

    write_text(output_path, build_firmware(get_driver_class(board).kind, "ihex").decode())
    print(f"Wrote {output_path}")


@firmware_app.command()
def install(
    board: BoardArgument,
    port: PortArgument,
    backup_path: Annotated[
        Path, typer.Option("--backup", metavar="FILE", help="Where to save the board's flash and EEPROM.")
    ],
    robot_id: Annotated[
        int | None,
        typer.Option(
            "--id",
            min=1,
            max=0xFFFF,
            metavar="ID",
            help="The robot's id. Default: its present id, or a random one.",
        ),
    ] = None,
    bootloader: Annotated[
        str | None, typer.Option(metavar="NAME", help="Give atmegaboot for a Nano with the old bootloader.")
    ] = None,
) -> None:
    """Back up a board's memory, then compile and install the firmware."""
    from messor.commands.console import print_message
    from messor.hardware.drivers import get_driver_class
    from messor.hardware.firmware.install import install_firmware

    print_message("Saving the board's memory first. An Elisa-3 takes about a minute.")
    installed_id = install_firmware(get_driver_class(board).kind, port, backup_path, bootloader, robot_id)
    print(
        f"Installed. The robot's id is {installed_id}. "
        f"To undo it: messor firmware restore {backup_path} {port}"
    )


@firmware_app.command()
def restore(
    backup_path: Annotated[
        Path, typer.Argument(metavar="BACKUP", help="The file that `messor firmware install` saved.")
    ],
    port: PortArgument,
) -> None:
    """Restore a board's flash and EEPROM from a backup."""
    from messor.hardware.firmware.install import restore_backup

    restore_backup(backup_path, port)
    print(f"Restored {backup_path} to {port}.")
