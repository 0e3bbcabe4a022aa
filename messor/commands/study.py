"""Implements `messor study`, and `messor report` for a study."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from joblib import cpu_count

from messor.commands.console import print_message
from messor.commands.progress import show_progress
from messor.core.backends.base import Backend
from messor.core.files import lock_directory, write_text
from messor.core.outputs import OutputDirectory
from messor.evolution.checkpoint import REPORT_NAME
from messor.evolution.study import tables
from messor.evolution.study.cost_estimate import estimate_core_seconds, estimate_remaining_steps
from messor.evolution.study.dask_pool import open_dask_pool
from messor.evolution.study.design import Study
from messor.evolution.study.scheduler import Progress, open_local_pool, run_study
from messor.evolution.study.store import (
    FIGURE_DIRECTORY_NAME,
    TABLE_NAMES,
    Store,
    load_store,
    open_outputs,
    open_store,
    plan_study,
)
from messor.evolution.study.verdicts import EQUIVALENCE_MARGIN, evaluate_claim
from messor.reports.figures.studies import list_file_names, write_figures
from messor.reports.html import TEMPLATES, format_settings

# A duration is shown in the next larger unit from this many seconds or minutes.
_MAX_DURATION_VALUE = 90


def print_estimate(
    study: Study, study_directory: Path, condition_patterns: list[str], thread_count: int | None
) -> None:
    """Print the time that the study's remaining runs would take. Nothing is written."""
    print(_format_cost(plan_study(study_directory, study, condition_patterns), thread_count or cpu_count()))


def run_and_report(
    study: Study,
    study_directory: Path,
    condition_patterns: list[str],
    scheduler_address: str | None,
    thread_count: int | None,
    gpu_backend: Backend | None,
) -> None:
    """Complete the runs of the matching conditions, and write the study's tables, figures and report.

    An empty `condition_patterns` selects all conditions. The runs use Dask if `scheduler_address` is given.
    """
    if scheduler_address:
        pool_context = open_dask_pool(scheduler_address)
    else:
        pool_context = open_local_pool(thread_count, gpu_backend)
    with pool_context as pool, open_store(study_directory, study, condition_patterns) as store:
        _print_warnings(study, store)
        open_outputs(study_directory).check_writable(
            [*TABLE_NAMES, REPORT_NAME, *list_file_names(store.study)]
        )
        print(_format_cost(store, gpu_backend or pool.get_worker_count()), flush=True)
        try:
            with _show_study_progress(store) as on_progress:
                run_study(store, pool, on_progress)
        except KeyboardInterrupt:
            print_message(
                "Stopping. Repeat the command to resume. "
                f"For the results so far: messor report {study_directory}"
            )
            raise
        _write_outputs(lambda: store, study_directory, None)


def write_study_report(study_directory: Path, report_path: Path | None) -> None:
    """Rewrite a study's tables and figures, and write its report to `report_path` or to its directory."""
    _write_outputs(lambda: load_store(study_directory), study_directory, report_path)


def _print_warnings(study: Study, store: Store) -> None:
    warnings = (text for condition in study.conditions for text in condition.experiment.get_warnings())
    for warning in dict.fromkeys(warnings):
        print_message(warning)
    if longer_run_count := store.longer_run_count:
        print_message(
            f"{longer_run_count} runs hold more generations. Those are kept for a larger --generations."
        )


def _write_outputs(get_store: Callable[[], Store], study_directory: Path, report_path: Path | None) -> None:
    """Write the tables, the figures and the report.

    The store is read under the lock. Otherwise a report of a study that ends in the meantime could
    replace the final tables with older ones.
    """
    default_path = study_directory / REPORT_NAME
    with lock_directory(study_directory / FIGURE_DIRECTORY_NAME, wait=True):
        store = get_store()
        outputs = open_outputs(study_directory)
        report_html = _write_tables_and_figures(store, outputs)
        if report_path and report_path.resolve() != default_path.resolve():
            write_text(report_path, report_html)
        else:
            outputs.write_text(REPORT_NAME, report_html)
    print(f"Report: {report_path or default_path}")


def _write_tables_and_figures(store: Store, outputs: OutputDirectory) -> str:
    """Write the tables and figures of the finished runs, print the verdicts, and return the report's HTML."""
    study, results = store.collect_results()
    claim_results = [evaluate_claim(study, claim, results) for claim in study.claims]
    outputs.write_csv("runs.csv", tables.create_run_rows(study, results), ("condition", "run"))
    outputs.write_csv("summary.csv", tables.create_summary_rows(study, results), ("condition", "measure"))
    outputs.write_csv("curves.csv", tables.create_curve_rows(results), ("condition", "generation"))
    outputs.write_csv(
        "claims.csv", tables.create_claim_rows(study, claim_results), ("claim", "verdict", "scale")
    )
    outputs.write_csv(
        "comparisons.csv", tables.create_comparison_rows(claim_results), ("claim", "comparison", "verdict")
    )
    verdict_counts = Counter(result.verdict for result in claim_results)
    if verdict_counts:
        print("Claims:", ", ".join(f"{count} {verdict}" for verdict, count in verdict_counts.most_common()))
    shared_settings, distinct_settings = _split_settings(study)
    return TEMPLATES.get_template("study.html").render(
        study=study,
        results=results,
        claim_results=claim_results,
        verdict_counts=verdict_counts,
        equivalence_margin=EQUIVALENCE_MARGIN,
        finished_run_count=sum(map(len, results.values())),
        versions=sorted({(result.origin.messor, result.origin.model) for result in store.stored_results}),
        figures=write_figures(study, results, outputs),
        shared_settings=shared_settings,
        distinct_settings=distinct_settings,
    )


def _split_settings(study: Study) -> tuple[dict[str, dict[str, str]], dict[str, list[str]]]:
    """Return the settings that all conditions of a kind share, by kind, and the rest, by condition."""
    settings_by_condition = {name: format_settings(config) for name, config in study.experiments.items()}
    shared_by_kind: dict[str, dict[str, str]] = {}
    for settings in settings_by_condition.values():
        candidates = shared_by_kind.get(settings["kind"], settings)
        shared_by_kind[settings["kind"]] = {
            key: value for key, value in candidates.items() if settings.get(key) == value
        }
    distinct_by_condition = {
        name: [
            f"{key} = {value}"
            for key, value in settings.items()
            if key not in shared_by_kind[settings["kind"]]
        ]
        for name, settings in settings_by_condition.items()
    }
    return shared_by_kind, distinct_by_condition


@contextmanager
def _show_study_progress(store: Store) -> Iterator[Callable[[Progress], None]]:
    """Yield the progress callback of `run_study`. The bar counts robot-steps, since runs differ in cost."""
    remaining_steps = {
        (condition.name, run_number): estimate_remaining_steps(store, condition, run_number)
        for condition, run_number in store.get_pending_runs()
    }
    conditions_by_name = {condition.name: condition for condition in store.study.conditions}
    total_steps = sum(remaining_steps.values())
    run_count = len(store.selected_runs)

    def describe_progress() -> str:
        return f"{run_count - len(remaining_steps)} of {run_count} runs"

    def on_progress(generation_counts: Progress) -> None:
        for (name, run_number), generation_count in generation_counts.items():
            condition = conditions_by_name[name]
            if store.is_done(condition, run_number):
                del remaining_steps[name, run_number]
            else:
                remaining_steps[name, run_number] = estimate_remaining_steps(
                    store, condition, run_number, generation_count
                )
        if generation_counts:
            update_progress(total_steps - sum(remaining_steps.values()), describe_progress())

    with show_progress("Study", total_steps, 0, describe_progress(), show_count=False) as update_progress:
        yield on_progress


def _format_cost(store: Store, workers: int | Backend) -> str:
    """Return a sentence on the pending runs. `workers` is a number of CPU workers, or a GPU backend."""
    pending_count = len(store.get_pending_runs())
    selected_count = len(store.selected_runs)
    if not pending_count:
        qualifier = " that you chose" if selected_count < len(store.study.list_runs()) else ""
        return f"All {selected_count:,} runs{qualifier} are done."
    prefix = f"{pending_count:,} of {selected_count:,} runs to do"
    if isinstance(workers, Backend):
        return f"{prefix} on the {workers.name}."
    core_seconds = estimate_core_seconds(store)
    serial_time = f"about {_format_duration(core_seconds)} on one core like this machine's"
    if not workers:
        return f"{prefix}: {serial_time}; no worker has joined yet."
    return f"{prefix}: {serial_time}; {_format_duration(core_seconds / workers)} on {workers}."


def _format_duration(duration_s: float) -> str:
    if duration_s < _MAX_DURATION_VALUE:
        return f"{duration_s:.0f} s"
    if duration_s < _MAX_DURATION_VALUE * 60:
        return f"{duration_s / 60:.0f} min"
    return f"{duration_s / 3600:.1f} h"
