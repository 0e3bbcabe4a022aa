"""Runs every command that writes files beside a user's files, and on a disk that fills up."""

import resource
import shutil
from contextlib import contextmanager

import pytest
from support import emulated_robots, lenses, measurements, virtual_arenas
from support.cli import run_cli, run_cli_error, run_cli_ok

from messor.calibration.data.board_views import save_views

pytestmark = pytest.mark.usefixtures("blank_figures")

USER_CONTENT = b"The user's own data\n"
TINY_RUN = "--generations=1 --set=evolution.retest_trials=2 --set=evolution.trials=1"
STUDY = """
experiment = "individual"
runs = 1
set = { evolution.teams = 2, trial.duration_s = 1 }
factors.team.size = [2, 3]
"""
# {inputs} is the directory of the fixture, and {out} the one that the test watches.
COMMANDS = {
    "evolve": f"evolve individual {TINY_RUN} --set=evolution.teams=2 --set=trial.duration_s=1 --out {{out}}",
    "evolve pairs": f"evolve coevolution {TINY_RUN} --set=trial.steps=50 --out {{out}}",
    "study": f"study {{inputs}}/study.toml {TINY_RUN} --out {{out}}",
    "trial": "trial {inputs}/alice.json --rig {inputs}/virtual.toml --seconds=0.5 --out {out}",
    "series": "series {inputs}/alice.json --rig {inputs}/virtual.toml --seconds=0.5 --trials=1 --out {out}",
    "compare": "compare {inputs}/trial --runs=20 --out {out}",
    "export trial": "export {inputs}/trial --out {out}",
    "export header": "export {inputs}/alice.json --out {out}/named.h",
    "track": "track {inputs}/trial --out {out}/named.csv",
    "replay page": "replay {inputs}/alice.json --out {out}/named.html",
    "replay mp4": "replay {inputs}/alice.json --out {out}/named.mp4",
    "replay avi": "replay {inputs}/trial --out {out}/named.avi",
    "replay figure": "replay {inputs}/alice.json --out {out}/named.pdf",
    "payoffs": "payoffs leader follower --trials=1 --set=trial.steps=50 --out {out}/named.csv",
    "replicator": "replicator {inputs}/payoffs.csv --out {out}/named.svg",
    "rig plan": "rig plan thymio --set=team.size=2 --out {out}",
    "rig init": "rig init epuck {inputs}/port --out {out}/named.toml",
    "calibrate ir": "calibrate ir --samples {inputs}/infrared.csv --robot thymio --out {out}/named.toml",
    "calibrate motors": "calibrate motors --log {inputs}/motors.csv --robot epuck --out {out}/named.toml",
    "calibrate pushing": "calibrate pushing --samples {inputs}/push.csv --robot alice --out {out}/named.toml",
    "calibrate camera": "calibrate camera {inputs}/corners.json --chessboard=9x6 --square-cm=2.5 "
    "--out {out}/named.json",
    "report": "report {inputs}/run --out {out}/named.html",
    "firmware build": "firmware build reference --out {out}/named.hex",
    "rig serve": "rig serve epuck --rig {inputs}/virtual.toml --set=team.size=2 --seconds=0.01 --out {out}",
    "trace": "drive {inputs}/epuck.json --rig=virtual --seconds=1 --trace {out}/trace.csv",
}
# Commands that are too slow to finish here, with the files that they write. Each must refuse at its start.
SLOW_COMMANDS = {
    "demo --out {out}": [
        "report.html",
        *(f"fleet{suffix}" for suffix in (".toml", "_data", "_motors.svg", "_ir.svg")),
        *(f"run/{name}" for name in ("run.json", "best.json", "generations.csv", "report.html")),
        "trials/series.json",
        "trials/trials.csv",
        *(f"comparison/{name}.csv" for name in ("settings", "controllers", "trials")),
        *(f"comparison/figures/{name}1.svg" for name in ("outcomes", "distributions")),
        *(f"comparison/figures/{name}1.pdf" for name in ("outcomes", "distributions")),
    ],
    **{
        f"calibrate {component} --rig=virtual --out {{out}}/named.toml": [
            f"named_{component}.svg",
            "named_data",
        ]
        for component in ("motors", "ir", "pushing")
    },
}


def format_arguments(template, input_directory, output_directory):
    return [word.format(inputs=input_directory, out=output_directory) for word in template.split()]


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    (directory / "study.toml").write_text(STUDY)
    (directory / "payoffs.csv").write_text(",a,b,c\na,0,3,1\nb,1,2,0\nc,2,0,1\n")
    measurements.write_infrared_samples(directory / "infrared.csv")
    measurements.write_motor_log(directory / "motors.csv")
    measurements.write_push_samples(directory / "push.csv")
    save_views(lenses.create_views(lenses.CAMERAS["equisolid"], 10), directory / "corners.json")
    emulated_robots.write_controller(directory, "epuck", **{"team.size": 2})
    run_cli_ok(*format_arguments(COMMANDS["evolve"], directory, directory / "run"))
    rig_path = virtual_arenas.write_virtual_rig(directory)
    run_cli_ok(
        "trial",
        virtual_arenas.write_forager(directory),
        "--rig",
        rig_path,
        "--seconds=0.5",
        "--out",
        directory / "trial",
    )
    emulated_robots.require_packages("gcc")
    return directory


@pytest.fixture(scope="module", params=COMMANDS)
def command(request, input_directory, tmp_path_factory):
    """A function that runs the command into a directory, and the sizes of its files by relative path."""

    if request.param == "firmware build":
        emulated_robots.require_packages("gcc-avr")

    def run_command(output_directory):
        return run_cli(*format_arguments(COMMANDS[request.param], input_directory, output_directory))

    reference_directory = tmp_path_factory.mktemp("reference")
    result = run_command(reference_directory)
    assert result.status == 0, result.err
    return run_command, get_file_sizes(reference_directory)


def get_file_sizes(directory):
    paths = (path for path in directory.rglob("[!.]*") if path.is_file())
    return {path.relative_to(directory): path.stat().st_size for path in paths}


@contextmanager
def set_file_size_limit(size_bytes):
    """Make every write beyond `size_bytes` fail, in C libraries too, as it does on a full disk."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def test_user_file_under_each_output_name_is_kept(command, tmp_path):
    run_command, file_sizes = command
    for name in file_sizes:
        is_named_by_user = name.stem == "named"
        path = tmp_path / "out" / (name.with_stem("named.part") if is_named_by_user else name)
        shutil.rmtree(tmp_path / "out", ignore_errors=True)
        path.parent.mkdir(parents=True)
        path.write_bytes(USER_CONTENT)
        result = run_command(tmp_path / "out")
        assert path.read_bytes() == USER_CONTENT, name
        assert result.status in (0, 2), result.err
    path.unlink()
    result = run_command(tmp_path / "out")
    assert result.status == 0 or "exists, and is kept" in result.err, result.err


@pytest.mark.parametrize("fraction", [0, 0.5])
def test_full_disk_is_reported_and_retry_succeeds(command, tmp_path, fraction):
    run_command, file_sizes = command
    with set_file_size_limit(int(fraction * max(file_sizes.values()))):
        result = run_command(tmp_path)
    assert result.status == 2
    assert "Wrote" not in result.out
    assert "File too large" in result.err
    assert str(tmp_path) in result.err
    is_partial_recording = (tmp_path / "trial.sqlite").exists()
    if is_partial_recording:
        run_cli_ok("export", tmp_path, "--out", tmp_path / "export")
    else:
        result = run_command(tmp_path)
        assert result.status == 0, result.err
        # A series keeps a trial that the full disk cut short, and repeats it in another directory.
        assert {path.name for path in get_file_sizes(tmp_path)} >= {path.name for path in file_sizes}


@pytest.mark.parametrize(
    "content", [USER_CONTENT, b'{"format": "notes", "version": 1}'], ids=["text", "JSON"]
)
@pytest.mark.parametrize(
    ("command_name", "state_name"),
    [("evolve", "run.json"), ("study", "study.json"), ("series", "series.json")],
)
def test_user_file_under_state_name_is_refused(input_directory, tmp_path, command_name, state_name, content):
    (tmp_path / state_name).write_bytes(content)
    assert state_name in run_cli_error(*format_arguments(COMMANDS[command_name], input_directory, tmp_path))
    assert (tmp_path / state_name).read_bytes() == content


@pytest.mark.parametrize("command_name", ["evolve", "study"])
def test_report_keeps_edited_files_of_its_directory(input_directory, tmp_path, command_name):
    run_cli_ok(*format_arguments(COMMANDS[command_name], input_directory, tmp_path))
    for name in get_file_sizes(tmp_path):
        original_content = (tmp_path / name).read_bytes()
        (tmp_path / name).write_bytes(USER_CONTENT)
        assert run_cli("report", tmp_path).status in (0, 2)
        assert (tmp_path / name).read_bytes() == USER_CONTENT, name
        (tmp_path / name).write_bytes(original_content)


@pytest.fixture
def _forbid_calibration(monkeypatch):
    """Fail the test if a command gets as far as opening a rig to calibrate it."""
    emulated_robots.require_packages("gcc")
    monkeypatch.setattr(
        "messor.commands.calibrate.open_rig_session", lambda *_: pytest.fail("The long work has begun.")
    )


@pytest.mark.usefixtures("_forbid_calibration")
@pytest.mark.parametrize(
    ("template", "name"), [(template, name) for template, names in SLOW_COMMANDS.items() for name in names]
)
def test_slow_command_refuses_user_file_at_start(tmp_path, template, name):
    path = tmp_path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(USER_CONTENT)
    assert name.partition("/")[0] in run_cli_error(*format_arguments(template, None, tmp_path))
    assert path.read_bytes() == USER_CONTENT


@pytest.mark.usefixtures("_forbid_calibration")
@pytest.mark.parametrize("template", SLOW_COMMANDS)
def test_slow_command_refuses_full_disk_at_start(tmp_path, template):
    with set_file_size_limit(0):
        message = run_cli_error(*format_arguments(template, None, tmp_path))
    assert "File too large" in message
