"""Declares the arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

MAX_SEED = 2**63 - 1
MAX_TRIAL_COUNT = 1_000_000
MAX_FILMED_TRIAL_COUNT = 999
MIN_DURATION_S = 0.001

ControllerArgument = Annotated[
    str,
    typer.Argument(
        metavar="CONTROLLER", help="A controller file, the directory of a run, or a built-in controller."
    ),
]
ControllerOrTrialArgument = Annotated[
    str,
    typer.Argument(
        metavar="CONTROLLER_OR_TRIAL",
        help="A controller file, a built-in controller, or the directory of a run or a recorded trial.",
    ),
]
OutputDirectoryOption = Annotated[
    Path, typer.Option("--out", metavar="DIR", help="The directory to write to.")
]
SeedOption = Annotated[
    int, typer.Option("--seed", min=0, max=MAX_SEED, metavar="SEED", help="Determines every random choice.")
]
ThreadCountOption = Annotated[
    int | None,
    typer.Option(
        "--threads", min=1, max=1024, metavar="COUNT", help="The cores to simulate on. Default: all usable."
    ),
]
GpuOption = Annotated[bool, typer.Option("--gpu", help="Simulate on an NVIDIA GPU, checked against the CPU.")]
OverridesOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="KEY=VALUE", help="Override a setting, such as team.size=5. Can be repeated."
    ),
]
ScoreOption = Annotated[
    str | None,
    typer.Option(
        "--score", metavar="SCORER", help="Score with FILE.py:FUNCTION, which is run, or a built-in scorer."
    ),
]
GenerationCountOption = Annotated[
    int | None,
    typer.Option(
        "--generations", min=1, metavar="COUNT", help="The length of a run. Default: the experiment's."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
RIG_HELP = "A rig file, or `virtual` for the virtual arena."
RigOption = Annotated[str, typer.Option("--rig", metavar="RIG", help=RIG_HELP)]
DurationOption = Annotated[
    float | None,
    typer.Option(
        "--seconds",
        min=MIN_DURATION_S,
        max=86_400,
        metavar="SECONDS",
        help="How long the robots drive. Default: the length of the controller's trial.",
    ),
]


def parse_set_options(
    assignments: list[str] | None, generation_count: int | None = None, score: str | None = None
) -> dict[str, Any]:
    """Return the values of --set, --generations and --score as overrides by dotted key."""
    from messor.core.config import parse_overrides

    overrides = parse_overrides(assignments or [])
    if generation_count:
        overrides["evolution.generations"] = generation_count
    if score:
        overrides["task.score"] = score
    return overrides
