"""Declares the commands that film robots and work on the recordings."""

from pathlib import Path
from typing import Annotated, Any

import typer

from messor.cli.help_format import CommandGroup
from messor.cli.options import (
    MAX_FILMED_TRIAL_COUNT,
    MIN_DURATION_S,
    ControllerArgument,
    DurationOption,
    GpuOption,
    JsonOption,
    OutputDirectoryOption,
    OverridesOption,
    RigOption,
    ScoreOption,
    SeedOption,
    ThreadCountOption,
    parse_set_options,
)
from messor.reports.suffixes import CSV_SUFFIXES, check_output_path

app = CommandGroup()

FlashedOption = Annotated[
    bool, typer.Option("--flashed", help="Run the network on the robots, and store its weights if necessary.")
]
TrialArgument = Annotated[Path, typer.Argument(metavar="TRIAL", help="The directory of a recorded trial.")]


def _create_trial_count_option(help_text: str) -> Any:
    """Return the option --trials of a command that films."""
    return typer.Option("--trials", min=1, max=MAX_FILMED_TRIAL_COUNT, metavar="COUNT", help=help_text)


@app.command()
def trial(
    controller_name: ControllerArgument,
    rig_name: RigOption,
    output_directory: OutputDirectoryOption,
    duration_s: DurationOption = None,
    is_flashed: FlashedOption = False,
    seed: SeedOption = 0,
    assignments: OverridesOption = None,
    score: ScoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Run a controller on the robots, record it, and score it."""
    from messor.commands.trial import record_trial

    overrides = _parse_trial_overrides(assignments, duration_s, score)
    record_trial(controller_name, rig_name, output_directory, overrides, is_flashed, seed, as_json)


@app.command()
def series(
    controller_names: Annotated[
        list[str],
        typer.Argument(
            metavar="CONTROLLER...", help="Controller files or runs. All use the task of the first."
        ),
    ],
    rig_name: RigOption,
    output_directory: OutputDirectoryOption,
    trial_count: Annotated[int, _create_trial_count_option("The trials of each controller.")] = 5,
    duration_s: DurationOption = None,
    is_flashed: FlashedOption = False,
    seed: SeedOption = 0,
    assignments: OverridesOption = None,
    score: ScoreOption = None,
) -> None:
    """Record trials of several controllers in random order, or resume or extend such a series."""
    from messor.commands.trial import record_series

    overrides = _parse_trial_overrides(assignments, duration_s, score)
    record_series(controller_names, rig_name, output_directory, overrides, is_flashed, seed, trial_count)


@app.command()
def refine(
    controller_name: ControllerArgument,
    rig_name: RigOption,
    output_directory: OutputDirectoryOption,
    trial_count: Annotated[int, _create_trial_count_option("The valid trials of all rounds.")] = 20,
    round_count: Annotated[
        int, typer.Option("--rounds", min=1, metavar="COUNT", help="How often to evolve, film and refit.")
    ] = 3,
    generation_count: Annotated[
        int | None,
        typer.Option(
            "--generations",
            min=1,
            metavar="COUNT",
            help="The generations of each round. Default: the experiment's, divided among the rounds.",
        ),
    ] = None,
    duration_s: DurationOption = None,
    is_flashed: FlashedOption = False,
    seed: SeedOption = 0,
    assignments: OverridesOption = None,
    score: ScoreOption = None,
    thread_count: ThreadCountOption = None,
    use_gpu: GpuOption = False,
    as_json: JsonOption = False,
) -> None:
    """Improve a controller by filming trials, refitting the profile to them and evolving again."""
    from messor.commands.refine import RefineOptions, report_refinement
    from messor.core.backends.base import create_backend

    overrides = _parse_trial_overrides(assignments, duration_s, score, generation_count)
    options = RefineOptions(rig_name, trial_count, round_count, overrides, is_flashed, seed)
    report_refinement(
        controller_name, output_directory, options, create_backend(thread_count, use_gpu), as_json
    )


@app.command()
def compare(
    trial_paths: Annotated[
        list[Path], typer.Argument(metavar="TRIAL...", help="Trials, or directories that contain trials.")
    ],
    output_directory: OutputDirectoryOption,
    simulation_count: Annotated[
        int,
        typer.Option("--runs", min=20, max=10_000, metavar="COUNT", help="The simulations of each trial."),
    ] = 200,
    profile_name: Annotated[
        str | None, typer.Option("--robot", metavar="PROFILE", help="Simulate this profile, not the trials'.")
    ] = None,
    seed: SeedOption = 0,
    thread_count: ThreadCountOption = None,
    score: ScoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Simulate recorded trials from their start poses, and report how well they were predicted."""
    from messor.commands.compare import report_comparison
    from messor.sim.robots.profile import load_profile

    profile = load_profile(profile_name) if profile_name else None
    report_comparison(
        trial_paths, output_directory, profile, simulation_count, seed, thread_count, score, as_json
    )


@app.command()
def void(
    trial_directory: TrialArgument,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Why the trial should not count.")] = "",
    undo: Annotated[bool, typer.Option("--undo", help="Let the trial count again.")] = False,
) -> None:
    """Exclude a trial from its series and from comparisons. Its recording is kept."""
    if bool(reason.strip()) == undo:
        raise typer.BadParameter("give either a --reason or --undo.")
    from messor.commands.recordings import void_trial

    void_trial(trial_directory, reason.strip() or None)


@app.command()
def accept(
    trial_directory: TrialArgument,
    undo: Annotated[bool, typer.Option("--undo", help="Withdraw the acceptance.")] = False,
) -> None:
    """Let a marked trial count in its series and in comparisons."""
    from messor.commands.recordings import accept_trial

    accept_trial(trial_directory, is_accepted=not undo)


@app.command()
def track(
    source: Annotated[
        str, typer.Argument(metavar="SOURCE", help="A video, image, trial, camera number or URL.")
    ],
    output_path: Annotated[
        Path, typer.Option("--out", metavar="FILE.csv", help="The table of poses in each frame.")
    ],
    rig_name: Annotated[
        str | None,
        typer.Option("--rig", metavar="FILE", help="Give poses in this rig's arena, not in pixels."),
    ] = None,
    dictionary: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="OpenCV's marker dictionary, such as 4x4_50. Default: the rig's, or inferred.",
        ),
    ] = None,
    duration_s: Annotated[
        float | None,
        typer.Option("--seconds", min=MIN_DURATION_S, metavar="SECONDS", help="Stop after this long."),
    ] = None,
) -> None:
    """Find markers, or a rig's robots and tokens, frame by frame."""
    check_output_path(output_path, CSV_SUFFIXES, inputs=[source])
    from messor.commands.track import track_source

    track_source(source, output_path, rig_name, dictionary, duration_s)


def _parse_trial_overrides(
    assignments: list[str] | None,
    duration_s: float | None,
    score: str | None,
    generation_count: int | None = None,
) -> dict[str, Any]:
    """Return the values of --set, --seconds, --score and --generations as overrides by dotted key."""
    return parse_set_options(assignments, generation_count, score) | (
        {"trial.duration_s": duration_s} if duration_s else {}
    )
