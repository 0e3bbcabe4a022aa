"""Prints the table of all commands in docs/speed.md. It takes about five minutes.

python benchmarks/commands.py [WORD]...    only the rows that contain one of these words
"""

import contextlib
import math
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import samples
from harness import print_header, print_row, run_messor

import messor as api

EXAMPLE_DIRECTORY = Path(__file__).absolute().parents[1] / "examples"
PAYOFF_TABLE_PATH = EXAMPLE_DIRECTORY / "table5.csv"
SCORER = f"{EXAMPLE_DIRECTORY}/exploration.py:score_speed"
MISSION_PATH = EXAMPLE_DIRECTORY / "epuck_missions/aggregation.toml"
MACHINE_PATH = Path("machine.txt")
STATE_MACHINE = "--nstates 2 --s0 0 --rwm0 20 --n0 1 --n0x0 0 --c0x0 2 --p0x0 0.5 --s1 1"
TINY_EVOLUTION = "--set=evolution={teams=4,trials=1,retest_trials=4}"
SHORT_TRIALS = "--set=trial.duration_s=2"
SAMPLES_PATH = Path("samples.csv")
SIZE_RATIO = 10

# A row's name, the usual size or None if it has none, and a function from a size to the command's arguments.
Case = tuple[str, int | None, Callable[[int], list[object]]]


def build_scaling_options(robot_count: int) -> list[str]:
    """Return the options for a team of `robot_count`, at the usual density of robots and tokens."""
    overrides = {
        "team.size": robot_count,
        "tokens.small": robot_count * 3 // 5,
        "arena.side_cm": 50 * math.sqrt(robot_count / 10),
    }
    return [f"--set={key}={value}" for key, value in overrides.items()]


def generate_simulation_cases() -> Iterator[Case]:
    """Yield the commands that only simulate. Some read the output of earlier ones."""

    def create_evolve_builder(name: str, *options: object) -> Callable[[int], list[object]]:
        """Return a builder of `evolve` arguments, which substitutes the size for each {} in `options`."""
        return lambda size: [
            "evolve",
            *(str(option).format(size) for option in options),
            "--out",
            f"{name}{size}",
        ]

    sized_evolution = "--set=evolution={{teams={},trials=1,generations=2,retest_trials=10}}"
    yield (
        "`evolve`: teams, for 2 generations",
        10,
        create_evolve_builder("few", "individual", sized_evolution),
    )
    yield (
        "`evolve`: teams, for 2 generations",
        1000,
        create_evolve_builder("many", "individual", sized_evolution),
    )
    long_options = (
        "individual",
        TINY_EVOLUTION.replace("{", "{{").replace("}", "}}"),
        SHORT_TRIALS,
        "--generations={}",
    )
    yield "`evolve`: tiny generations", 500, create_evolve_builder("long", *long_options)
    yield "`report`: generations", 500, lambda size: ["report", f"long{size}"]
    pairs = ("coevolution", "--set=evolution.retest_trials=4", "--generations={}")
    yield "`evolve`: generations of pairs", 1, create_evolve_builder("pairs", *pairs)
    for robot in ("alice", "reference", "elisa3", "epuck", "thymio"):
        robot_options = ("individual", f"--set=robot={robot}", sized_evolution)
        yield (
            f"`evolve`: teams of the {robot}",
            30,
            create_evolve_builder(robot, *robot_options),
        )
    yield "`evaluate`: trials", 1, lambda size: ["evaluate", "team", f"--trials={size}"]
    yield "`evaluate`: trials", 1000, lambda size: ["evaluate", "team", f"--trials={size}"]
    yield (
        "`evaluate`: robots, in 200 trials",
        10,
        lambda size: ["evaluate", "team", "--trials=200", *build_scaling_options(size)],
    )
    twin = ["evaluate", "team", "--twin", "--trials=1"]
    yield "`evaluate --twin`: seconds", 6, lambda size: [*twin, f"--set=trial.duration_s={size}"]
    for kind in ("html", "svg", "mp4"):
        replay = ["replay", "team", "--out", f"replay.{kind}"]
        yield (
            f"`replay` to {kind}: seconds",
            180,
            lambda size, replay=replay: [*replay, f"--set=trial.duration_s={size}"],
        )
    yield (
        "`payoffs`: trials",
        20,
        lambda size: ["payoffs", "leader", "follower", "--out=p.csv", f"--trials={size}"],
    )
    yield (
        "`replicator`: runs",
        2,
        lambda size: ["replicator", PAYOFF_TABLE_PATH, "--population=40", f"--runs={size}"],
    )
    study = ["study", "relatedness", TINY_EVOLUTION, SHORT_TRIALS, "--generations=2"]
    yield "`study`: tiny runs", 50, lambda size: [*study, f"--runs={size // 5}", "--out", f"study{size}"]
    yield "`report`: runs of a study", 50, lambda size: ["report", f"study{size}"]
    yield (
        "`evolve` with a scorer: teams, for 2 generations",
        300,
        create_evolve_builder("scored", "altruistic", f"--set=task.score={SCORER}", sized_evolution),
    )
    MACHINE_PATH.write_text(STATE_MACHINE)
    yield "`import`", None, lambda _: ["import", MACHINE_PATH, MISSION_PATH, "--out=imported.json"]
    yield "`presets`", None, lambda _: ["presets", "altruistic"]


def generate_hardware_cases() -> Iterator[Case]:
    """Yield the commands for robots, on virtual rigs. Some read the output of earlier ones."""
    rig = "--rig=virtual"
    yield "`robots`, with none plugged in", None, lambda _: ["robots"]
    yield "`flash`", None, lambda _: ["flash", "team", rig]
    yield "`drive`: seconds", 3, lambda size: ["drive", "team", rig, f"--seconds={size}"]
    yield "`stop`", None, lambda _: ["stop", rig]
    yield "`export` a controller", None, lambda _: ["export", "team", "--out=team.h"]
    yield "`firmware build`", None, lambda _: ["firmware", "build", "reference", "--out=board.hex"]
    yield (
        "`rig plan`: robots",
        4,
        lambda size: ["rig", "plan", "thymio", *build_scaling_options(size)[:1], "--out", f"plan{size}"],
    )
    yield "`rig init`", None, lambda _: ["rig", "init", "thymio", "port", "--out=rig.toml"]
    yield "`rig check`", None, lambda _: ["rig", "check", "virtual"]
    yield (
        "`rig serve`: seconds",
        1,
        lambda size: ["rig", "serve", "alice", f"--seconds={size}", f"--out=served{size}"],
    )
    yield (
        "`trial`: seconds",
        3,
        lambda size: ["trial", "team", rig, f"--seconds={size}", f"--out=trial{size}"],
    )
    yield "`track`: seconds", 3, lambda size: ["track", f"trial{size}/video.mkv", "--out=track.csv"]
    yield "`replay` a trial: seconds", 3, lambda size: ["replay", f"trial{size}", "--out=trial.html"]
    yield "`export` a trial: seconds", 3, lambda size: ["export", f"trial{size}", f"--out=tables{size}"]
    series = ["series", "team", rig, "--seconds=2"]
    yield "`series`: trials", 1, lambda size: [*series, f"--trials={size}", f"--out=series{size}"]
    yield "`compare`: trials", 1, lambda size: ["compare", f"series{size}", f"--out=compared{size}"]
    yield "`void`", None, lambda _: ["void", "trial3", "--reason=a test"]
    refine = ["refine", "team", rig, "--seconds=2", "--rounds=1", "--generations=1"]
    yield (
        "`refine`: 3 trials of 2 s and one generation",
        None,
        lambda _: [*refine, "--trials=3", "--out=refined"],
    )


def generate_calibration_cases() -> Iterator[Case]:
    """Yield the calibrations, from synthetic measurements."""

    def build_arguments(command: str, *options: object) -> list[object]:
        return ["calibrate", command, *options, f"--out={command}.toml"]

    board = ("--chessboard=9x6", "--square-cm=2.5")
    yield (
        "`calibrate camera`: photos",
        15,
        lambda size: build_arguments("camera", samples.write_photos(Path(f"photos{size}"), size), *board),
    )
    base = "--wheel-base-cm=5"
    yield (
        "`calibrate motors`: seconds",
        60,
        lambda size: build_arguments("motors", base, "--log", samples.write_motor_log(SAMPLES_PATH, size)),
    )
    yield (
        "`calibrate ir`: rows",
        2000,
        lambda size: build_arguments("ir", "--samples", samples.write_infrared_samples(SAMPLES_PATH, size)),
    )
    alice = "--robot=alice"
    yield (
        "`calibrate pushing`: rows",
        10,
        lambda size: build_arguments("pushing", alice, "--samples", samples.write_pushes(SAMPLES_PATH, size)),
    )
    fit = ("--parameter=wheels.gain=0.7:1.2", "--points=16", "--trials=2")
    yield (
        "`calibrate scores`: runs, at 16 points",
        8,
        lambda size: build_arguments("scores", samples.write_scored_runs(SAMPLES_PATH, size, "team"), *fit),
    )


def generate_api_cases() -> Iterator[tuple[str, int, Callable[[int], object]]]:
    """Yield the name, the usual size and a function of the size for each Python call."""
    simulation, env = api.Simulation("individual", threads=1), api.ForagingEnv("individual")

    def create_weights(team_count: int) -> np.ndarray:
        return np.random.default_rng(0).normal(size=(team_count, simulation.genes))

    def run_episode(step_count: int) -> None:
        env.reset(seed=0)
        for _ in range(step_count):
            env.step(dict.fromkeys(env.agents, (1.0, 0.9)))

    def run_vector_env(env_count: int) -> None:
        vector_env = api.VectorEnv("individual", env_count, threads=1)
        vector_env.reset(seed=0)
        actions = np.tile(np.float32([1.0, 0.9]), (*vector_env.action_space.shape[:2], 1))
        for _ in range(200):
            vector_env.step(actions)

    def run_population(team_count: int) -> None:
        population = api.Population(api.load_experiment("individual", {"evolution.teams": team_count}), 0)
        for _ in range(10):
            population.tell(np.ones(population.ask().shape[:2]))

    def run_evolution(generation_count: int) -> None:
        overrides = {"evolution.generations": generation_count, "evolution.retest_trials": 10}
        api.evolve(api.load_experiment("individual", overrides), f"api{generation_count}")

    run_episode(1)
    api.load_run("team"), api.load_study, api.load_trial  # imports their modules
    simulation.score(create_weights(1), 1)
    yield (
        "`Simulation.score`: teams, one trial each",
        1,
        lambda size: simulation.score(create_weights(size), 1),
    )
    yield (
        "`Simulation.score`: teams, one trial each",
        1000,
        lambda size: simulation.score(create_weights(size), 1),
    )
    yield (
        "`Simulation.deliveries`: the same",
        1000,
        lambda size: simulation.deliveries(create_weights(size), 1),
    )
    yield "`ForagingEnv`: steps", 170, run_episode
    yield "`VectorEnv`: arenas, for 200 steps", 100, run_vector_env
    yield "`Population`: teams, for 10 generations", 100, run_population
    yield "`evolve()`: generations", 1, run_evolution
    yield "`load_run`: generations", 500, lambda size: api.load_run(f"long{size}")
    yield "`load_study`: runs", 50, lambda size: api.load_study(f"study{size}")
    yield "`load_trial`: seconds", 3, lambda size: api.load_trial(f"trial{size}")


def measure_cpu_s(call: Callable[[int], object], size: int) -> float:
    """Return the CPU seconds of `call(size)`."""
    start = time.process_time()
    call(size)
    return time.process_time() - start


def is_selected(name: str) -> bool:
    """Return whether the command line selects the row `name`."""
    return not sys.argv[1:] or any(word in name for word in sys.argv[1:])


def measure_command(name: str, size: int | None, build_arguments: Callable[[int], list[object]]) -> None:
    """Print the cost of a command at `size` and at SIZE_RATIO times that, or once if it has no size."""
    if not size:
        print_row(name, "", f"{run_messor(*build_arguments(0)).cpu_s:.1f}", "", "")
        return
    small = run_messor(*build_arguments(size))
    large = run_messor(*build_arguments(SIZE_RATIO * size))
    print_row(
        name,
        f"{size:,} and {SIZE_RATIO * size:,}",
        f"{small.cpu_s:.1f} and {large.cpu_s:.1f}",
        f"{large.cpu_s / small.cpu_s:.1f}",
        f"{large.peak_mb:.0f}",
    )


def measure_api_call(name: str, size: int, call: Callable[[int], object]) -> None:
    """Print the CPU time of `call` at `size` and at SIZE_RATIO times that."""
    small_s = measure_cpu_s(call, size)
    large_s = measure_cpu_s(call, SIZE_RATIO * size)
    print_row(
        name,
        f"{size:,} and {SIZE_RATIO * size:,}",
        f"{small_s:.2g} and {large_s:.2g}",
        f"{large_s / small_s:.1f}",
        "",
    )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        run_messor("evolve", "individual", "--out=team", "--generations=3")  # also compiles
        run_messor("evaluate", "leader", "--trials=1")
        print_header("Job", "Sizes", "CPU seconds", "Growth", "Peak MB")
        cases = (*generate_simulation_cases(), *generate_hardware_cases(), *generate_calibration_cases())
        for name, size, build_arguments in cases:
            if is_selected(name):
                measure_command(name, size, build_arguments)
        for name, size, call in generate_api_cases():
            if is_selected(name):
                measure_api_call(name, size, call)


if __name__ == "__main__":
    main()
