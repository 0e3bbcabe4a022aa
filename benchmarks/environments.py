"""Prints the rate of `VectorEnv` beside the kernel's and, optionally, beside VMAS's.

python benchmarks/environments.py [PYTHON]    PYTHON is an interpreter with `pip install vmas`
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import REPETITION_COUNT, print_header, print_row
from joblib import cpu_count
from numpy.typing import NDArray

import messor

ENV_COUNT = 1024


def record_actions(env: messor.VectorEnv, genomes: NDArray[np.uint8]) -> NDArray[np.float32]:
    """Return the actions of the networks `genomes` in one episode, so that a timed one needs no policy."""
    policy = env.task.network_shape.create_policy(genomes)
    observations, _ = env.reset(seed=0)
    actions = np.empty((env.task.steps, *env.action_space.shape), np.float32)
    for step_actions in actions:
        step_actions[:] = policy(np.rint(observations * 255)) / 1024
        observations, *_ = env.step(step_actions)
    return actions


def measure_times(call: Callable[[], object]) -> NDArray[np.float64]:
    """Return the CPU seconds and the wall seconds of `call`."""
    start = np.array([time.process_time(), time.perf_counter()])
    call()
    return np.array([time.process_time(), time.perf_counter()]) - start


def measure_rates(
    env: messor.VectorEnv,
    actions: NDArray[np.float32],
    simulation: messor.Simulation,
    genomes: NDArray[np.uint8],
) -> NDArray[np.float64]:
    """Return the median robot-steps per second of (`env`, `simulation`), each in (CPU, wall) time."""

    def run_episode() -> None:
        env.reset(seed=0)
        for step_actions in actions:
            env.step(step_actions)

    simulation.score(genomes[:1], trials=1)  # loads the compiled kernel
    calls = run_episode, lambda: simulation.score(genomes, trials=1)
    times_s = [[measure_times(call) for call in calls] for _ in range(REPETITION_COUNT)]
    return actions[..., 0].size / np.median(times_s, axis=0)


def main() -> None:
    """Print the table. Rates on one thread are per CPU second, and those on more per second of wall time."""
    thread_counts = sorted({1, cpu_count()})
    print_header("Robot", "Threads", "`VectorEnv`, million robot-steps a second", "Kernel", "Ratio")
    for robot in ("alice", "thymio"):
        experiment = messor.load_experiment("altruistic", {"robot": robot})
        shape = (ENV_COUNT, 1, experiment.network_shape.gene_count)
        genomes = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        actions = record_actions(messor.VectorEnv(experiment, ENV_COUNT), genomes)
        for thread_count in thread_counts:
            env = messor.VectorEnv(experiment, ENV_COUNT, thread_count)
            rates = measure_rates(env, actions, messor.Simulation(experiment, thread_count), genomes) / 1e6
            env_rate, kernel_rate = rates[:, 0 if thread_count == 1 else 1]
            cells = f"{env_rate:.1f}", f"{kernel_rate:.1f}", f"{env_rate / kernel_rate:.2f}"
            print_row(robot, thread_count, *cells)
    for thread_count in thread_counts if sys.argv[1:] else ():
        command = [sys.argv[1], Path(__file__).with_name("vmas_transport.py"), ENV_COUNT, thread_count]
        vmas_rate = float(subprocess.check_output(list(map(str, command)), text=True).split()[-1])
        print_row("VMAS `transport`", thread_count, f"{vmas_rate / 1e6:.3f}", "", "")


if __name__ == "__main__":
    main()
