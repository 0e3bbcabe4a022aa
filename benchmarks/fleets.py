"""Prints the table of robots in docs/speed.md. It needs four minutes on an idle host.

    python benchmarks/fleets.py [ROBOT]...

The robots are emulated in another process, behind links at their real baud rate with a 20 ms round trip.
"""

import json
import multiprocessing
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import tomlkit
from harness import MESSOR_COMMAND, print_header, print_row, run_messor

from messor.hardware.emulation import emulators, epuck
from messor.hardware.emulation.pty_ports import PtyPort, serve_ports
from messor.sim.robots.profile import load_profile

DURATION_S = 15
START_UP_S = 9  # covers the link-rate check and the handshakes, which take longest for the Elisa-3
ROBOT_COUNT = 10
ROUND_TRIP_S = 0.02
EMULATOR_FACTORIES = {
    "reference": lambda: emulators.create_avr_emulator("reference"),
    "elisa3": lambda: emulators.create_avr_emulator("elisa3"),
    "thymio": emulators.create_thymio_emulator,
    "epuck": epuck.EPuck,
}


def serve_robots(kind: str, pipe: Connection) -> None:
    """Send the ports of the emulated robots, and serve them until `pipe` delivers None.

    Each other message says whether the first robot is in radio range.
    """
    ports = [PtyPort(EMULATOR_FACTORIES[kind](), round_trip_s=ROUND_TRIP_S) for _ in range(ROBOT_COUNT)]
    with serve_ports(ports):
        pipe.send([port.path for port in ports])
        while (in_range := pipe.recv()) is not None:
            ports[0].in_range = in_range


def measure_control_loop(controller_path: Path, rig_path: Path, pipe: Connection, drops_first: bool) -> str:
    """Drive the robots, and return a cell with the worst rate, lateness and exchange of the connected ones.

    With `drops_first`, the first robot leaves radio range, and returns after the run to be stopped.
    """
    options = ["--rig", rig_path, f"--seconds={DURATION_S}", "--json"]
    command = [*MESSOR_COMMAND, "drive", controller_path, *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        time.sleep(START_UP_S)
        pipe.send(not drops_first)
        time.sleep(DURATION_S)
        pipe.send(True)
        robots = json.loads(process.communicate()[0])["robots"]
    if bool(robots[0]["losses"]) != drops_first:
        raise SystemExit(f"The first robot was lost {robots[0]['losses']} times.")
    connected = robots[1:] if drops_first else robots
    rate_hz = min(robot["rate_hz"] for robot in connected)
    lateness_ms = max(robot["lateness_ms"] for robot in connected)
    exchange_ms = max(robot["exchange_ms"] for robot in connected)
    return f"{rate_hz:.1f} Hz, {lateness_ms:.1f} ms, {exchange_ms:.0f} ms"


def write_rig(path: Path, kind: str, ports: list[str]) -> None:
    """Write a rig file in which each robot has its profile's ground counts, as if it were calibrated."""
    ground_counts = {
        name: {"zero_count": sensor.zero, "full_count": sensor.full_count}
        for name, sensor in load_profile(kind).ground.items()
        if sensor.full_count
    }
    robots = [{"port": port, "sensors": ground_counts} for port in ports]
    path.write_text(tomlkit.dumps({"robot": kind, "robots": robots}))


def measure_fleet(kind: str, directory: Path) -> None:
    """Print the row of one `kind` of robot."""
    overrides = [
        f"--set=robot={kind}",
        "--set=evolution={teams=2,trials=1,retest_trials=2}",
        "--set=team.composition=heterogeneous",
    ]
    run_messor("evolve", "individual", "--generations=1", *overrides, "--out", directory)
    controller_path = directory / "best.json"
    rig_path = directory / "rig.toml"
    pipe, server_pipe = multiprocessing.Pipe()
    server = multiprocessing.Process(target=serve_robots, args=(kind, server_pipe), daemon=True)
    server.start()
    write_rig(rig_path, kind, pipe.recv())
    flash_time = (
        "" if kind == "epuck" else f"{run_messor('flash', controller_path, '--rig', rig_path).wall_s:.1f} s"
    )
    cells = [
        measure_control_loop(controller_path, rig_path, pipe, drops_first) for drops_first in (False, True)
    ]
    print_row(kind, *cells, flash_time)
    pipe.send(None)
    server.join()


if __name__ == "__main__":
    print_header("Ten of", "Rate, lateness, exchange", "The same while one is dead", "`messor flash`")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for kind in sys.argv[1:] or EMULATOR_FACTORIES:
            measure_fleet(kind, Path(temporary_directory, kind))
