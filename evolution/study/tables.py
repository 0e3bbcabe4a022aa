"""Converts a study's results to tidy tables: lists of rows, each a mapping from column to value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from messor.evolution.study.comparison import Sample
from messor.evolution.study.design import Study
from messor.evolution.study.results import Results
from messor.evolution.study.verdicts import ClaimResult, get_sample_values

_QUARTILE_NAMES = ("q1", "median", "q3")
_QUARTILE_PERCENTILES = (25, 50, 75)

Table = list[dict[str, Any]]


def create_run_rows(study: Study, results: Results) -> Table:
    """Return the rows of runs.csv: each finished run with its factor levels, provenance and metrics."""
    return [
        {
            "condition": condition.name,
            "run": run_number,
            **({"group": condition.group} if condition.group else {}),
            # The prefix keeps a factor from taking the name of another column.
            **{f"factor_{factor}": level for factor, level in condition.levels.items()},
            "seed": result.origin.seed,
            "generations": result.origin.generation,
            "model": result.origin.model,
            "messor": result.origin.messor,
            **result.outcome,
        }
        for condition in study.conditions
        for run_number, result in results[condition.name].items()
    ]


def create_summary_rows(study: Study, results: Results) -> Table:
    """Return the rows of summary.csv: the mean and quartiles of each metric in each condition.

    The mean of a binary metric is the fraction of runs in which it is 1.
    """
    return [
        {
            "condition": condition.name,
            "measure": metric,
            "runs": len(values),
            "mean": float(np.mean(values)),
            **dict(zip(_QUARTILE_NAMES, np.percentile(values, _QUARTILE_PERCENTILES).tolist(), strict=True)),
            "scale": condition.experiment.size_description,
        }
        for condition in study.conditions
        for metric in condition.experiment.final_metrics
        if (values := get_sample_values(results, Sample(condition.name, metric)))
    ]


def compute_quartiles(results: Results, condition: str, curve: str) -> NDArray[np.float64]:
    """Return the (3, generations) lower quartile, median and upper quartile of `curve` over the runs."""
    return np.percentile(
        [result.curves[curve] for result in results[condition].values()], _QUARTILE_PERCENTILES, axis=0
    )


def create_curve_rows(results: Results) -> Table:
    """Return the rows of curves.csv: the quartiles of best and mean fitness by condition and generation."""
    rows = []
    for condition, finished_runs in results.items():
        if finished_runs:
            columns = {
                f"{curve}_{quartile_name}": values.tolist()
                for curve in ("best", "mean")
                for quartile_name, values in zip(
                    _QUARTILE_NAMES, compute_quartiles(results, condition, curve), strict=True
                )
            }
            rows += [
                {"condition": condition, "generation": generation, **dict(zip(columns, row, strict=True))}
                for generation, row in enumerate(zip(*columns.values(), strict=True), 1)
            ]
    return rows


def create_claim_rows(study: Study, claim_results: list[ClaimResult]) -> Table:
    """Return the rows of claims.csv, with the verdict on each claim."""
    return [
        {
            "claim": claim.id,
            "verdict": verdict,
            "scale": scale,
            "text": claim.text,
            "departure": f"{claim.departure} {study.departure}".strip(),
        }
        for claim, verdict, scale, _ in claim_results
    ]


def create_comparison_rows(claim_results: list[ClaimResult]) -> Table:
    """Return the rows of comparisons.csv, with the verdict and test statistics of each comparison."""
    return [
        {
            "claim": claim_result.claim.id,
            "comparison": comparison_result.comparison,
            "verdict": comparison_result.verdict,
            **dict(zip(("left_runs", "right_runs"), comparison_result.runs, strict=False)),
            **(
                comparison_result.effect._asdict() | {"p_holm": comparison_result.p_holm}
                if comparison_result.effect
                else {}
            ),
        }
        for claim_result in claim_results
        for comparison_result in claim_result.comparison_results
    ]
