"""Estimates the computation that a study's remaining runs need."""

import json
import time
from collections import Counter, defaultdict

from messor.core.backends.cpu import CpuBackend
from messor.evolution.experiment import Experiment
from messor.evolution.registry import start_run
from messor.evolution.run import RunComponents
from messor.evolution.study.design import Condition
from messor.evolution.study.store import Store

# Further experiments of the same kind reuse the last measured throughput.
_MAX_BENCHMARKS_PER_KIND = 8


def estimate_remaining_steps(
    store: Store, condition: Condition, run_number: int, completed_generations: int = 0
) -> int:
    """Return the robot steps that a run still needs. `completed_generations` may include unsaved ones."""
    if store.is_done(condition, run_number):
        return 0
    experiment = condition.experiment
    completed_generations = max(completed_generations, store.get_generation_count(condition, run_number))
    remaining_generations = experiment.evolution.generations - completed_generations
    return experiment.estimate_robot_steps(remaining_generations) + experiment.retest_robot_steps


def estimate_core_seconds(store: Store) -> float:
    """Return the CPU seconds that the pending runs need, from short benchmarks with random controllers."""
    remaining_steps = Counter[str]()
    for condition, run_number in store.get_pending_runs():
        remaining_steps[condition.name] += estimate_remaining_steps(store, condition, run_number)
    throughputs_by_kind: dict[str, dict[str, float]] = defaultdict(dict)
    total_s = 0.0
    for condition_name, step_count in remaining_steps.items():
        benchmark = store.study.experiments[condition_name].create_benchmark_config()
        throughputs = throughputs_by_kind[benchmark.kind]
        key = json.dumps(benchmark.to_dict())
        if key not in throughputs:
            if len(throughputs) < _MAX_BENCHMARKS_PER_KIND:
                throughputs[key] = _measure_throughput(benchmark)
            else:
                throughputs[key] = next(reversed(throughputs.values()))
        total_s += step_count / throughputs[key]
    return total_s


def _measure_throughput(benchmark: Experiment) -> float:
    """Return the robot steps per CPU second in one generation of `benchmark`."""
    run = start_run(benchmark, 0, RunComponents(CpuBackend(1)))
    run.step()  # compiles, or loads the machine code
    start_time = time.process_time()
    run.step()
    return benchmark.estimate_robot_steps(1) / max(time.process_time() - start_time, 1e-6)
