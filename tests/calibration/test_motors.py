"""Motor fits to real logs and to logs from an independent ODE model."""

import json
import tomllib

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from support.cli import require_data_file, run_cli_error, run_cli_ok

from messor.calibration.data.motor_logs import Log
from messor.calibration.fits.motor_model import MotorParameters
from messor.calibration.fits.motors import fit_motors

HEADER = "time_s,x_cm,y_cm,heading_rad,left_cm_s,right_cm_s"


def simulate_log(motors, seed=0, wiring=((1, 0), (0, 1)), moves=None):
    """Return the rows of a log, from an ODE solver. `wiring` (2, 2) maps commands to wheels."""
    rng = np.random.default_rng(seed)
    commands = (rng.uniform(-12, 12, (40, 2)) if moves is None else np.array(moves, float)).repeat(7, axis=0)
    target_speeds = commands @ wiring * motors[:2] * (np.abs(commands @ wiring) >= motors.dead_zones_cm_s)

    def compute_derivatives(time_s, state):
        _, _, heading, left, right = state
        period = min(int((time_s - motors.delay_s) / 0.1), len(target_speeds) - 1)
        target = target_speeds[period] if time_s > motors.delay_s else 0
        forward_speed = (left + right) / 2
        return (
            forward_speed * np.cos(heading),
            forward_speed * np.sin(heading),
            (right - left) / motors.base_cm,
            *((target - state[3:]) / motors.lags_s),
        )

    times = np.arange(len(commands) + 1) / 10
    poses = (
        solve_ivp(compute_derivatives, times[[0, -1]], [30, 40, 1, 0, 0], t_eval=times, max_step=0.02).y[:3].T
    )
    poses += rng.normal(0, (0.01, 0.01, 0.002), poses.shape)
    poses[:, 2] = np.angle(np.exp(1j * poses[:, 2]))
    return np.column_stack([times, poses, np.vstack([(0, 0), commands])])


def write_log(path, rows):
    np.savetxt(path, rows, "%.5f", ",", header=HEADER, comments="")
    return path


def calibrate_motors(directory, *options):
    return json.loads(run_cli_ok("calibrate", "motors", *options, "--out", directory / "out.toml", "--json"))


TYPICAL_MOTORS = MotorParameters(0.93, 1.05, 5.4, 0.1, 0.12, 0.05, 2, 2)


@pytest.mark.parametrize("seed", range(4))
def test_fit_recovers_parameters_of_independent_model(seed):
    expected = MotorParameters(
        *np.random.default_rng(seed).uniform(
            (0.8, 0.8, 4.5, 0.05, 0.05, 0, 1.5, 1.5), (1.2, 1.2, 6, 0.2, 0.2, 0.15, 3, 3)
        )
    )
    rows = simulate_log(expected)
    log = Log(
        "robot", rows[:, 0], rows[1:, 4:], rows[:, 0], np.column_stack([rows[:, 1:3], np.unwrap(rows[:, 3])])
    )
    fitted = fit_motors([log], [], 5.2).motors
    assert fitted[:3] == pytest.approx(expected[:3], rel=0.01)
    assert fitted[3:6] == pytest.approx(expected[3:6], abs=0.025)
    assert fitted[6:] == pytest.approx(expected[6:], abs=1)


def test_fit_reduces_held_out_error_of_real_odometry(tmp_path):
    options = []
    for path in sorted(require_data_file("odometry").glob("*.csv")):
        time_s, x, y, heading, right, left = np.loadtxt(path, delimiter=",").T
        speeds = np.column_stack([left, right]) * np.pi * 8.4 / (43.7 * 64) / 0.05
        rows = np.column_stack([time_s, 100 * x, 100 * y, heading, speeds])
        options += ["--log" if "circular" in path.name else "--check", write_log(tmp_path / path.name, rows)]
    fit = calibrate_motors(tmp_path, *options, "--wheel-base-cm=20")
    assert fit["check_rms_cm_before"] == pytest.approx(4.99, abs=0.3)
    assert fit["check_rms_cm"] <= 3


def test_trims_equalize_separately_calibrated_robots_and_weak_wheel_is_reported(tmp_path):
    gains = {"A": (1.05, 1.0), "B": (0.93, 0.97), "C": (0.5, 1.0)}
    for name, (left, right) in gains.items():
        log = write_log(
            tmp_path / "a.csv", simulate_log(TYPICAL_MOTORS._replace(left_gain=left, right_gain=right))
        )
        fit = calibrate_motors(tmp_path, "--log", log, "--robot=epuck", "--name", name)
    profile = tomllib.loads((tmp_path / "out.toml").read_text())
    trims = [(entry["left_trim"], entry["right_trim"]) for entry in profile["fleet"]]
    assert np.ravel(np.multiply(trims, [*gains.values()])) == pytest.approx([0.93] * 4 + [0.5, 1], rel=0.015)
    assert fit["faults"] == ["C has a weak wheel, and gets no trims."]


def test_spreadsheet_format_gives_same_fit_and_previous_outputs_are_backed_up(tmp_path):
    plain_path = write_log(tmp_path / "a.csv", simulate_log(TYPICAL_MOTORS))
    body = plain_path.read_text().split("\n", 1)[1].replace(",", ";").replace(".", ",")
    spreadsheet_text = (
        "Robot 7, Monday\n\nTime (s);X cm;Y cm;Heading [rad];Left (cm/s);Right (cm/s);Notes\n"
        + body
        + ";;\n# new battery; run 2\nThe end\n"
    )
    (tmp_path / "b.csv").write_text(spreadsheet_text, "utf-8-sig")
    first = calibrate_motors(tmp_path, "--log", plain_path, "--robot=epuck", "--name=Red")
    second = calibrate_motors(tmp_path, "--log", tmp_path / "b.csv", "--robot=epuck", "--name=Blue")
    assert second["check_rms_cm"] == pytest.approx(first["check_rms_cm"], rel=1e-3)
    assert first["check_rms_cm"] < first["check_rms_cm_before"]  # that of the e-puck's profile
    assert [entry["name"] for entry in tomllib.loads((tmp_path / "out.toml").read_text())["fleet"]] == [
        "Red",
        "Blue",
    ]
    assert len(tomllib.loads((tmp_path / "out.1.toml").read_text())["fleet"]) == 1
    assert (tmp_path / "out_motors.1.svg").read_text() != (tmp_path / "out_motors.svg").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wiring": ((0, 1), (1, 0))}, "motors are swapped"),
        ({"wiring": ((-1, 0), (0, 1))}, "left motor is reversed"),
        ({"wiring": ((1, 0), (0, 0))}, "right motor does not turn"),
        ({"moves": [(8, 8), (5, 5)] * 9}, "never differ"),
        ({"moves": [(8, 4), (2, 9)]}, "has 15 poses"),
    ],
)
def test_wiring_faults_and_insufficient_logs_are_rejected(tmp_path, options, message):
    log = write_log(tmp_path / "a.csv", simulate_log(TYPICAL_MOTORS, **options))
    assert message in run_cli_error(
        "calibrate", "motors", "--log", log, "--wheel-base-cm=5.2", "--out", tmp_path / "a.toml"
    )
    assert not (tmp_path / "a.toml").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time_s,x_cm\n1,2", "no column y_cm"),
        (f"{HEADER}\n", "no rows"),
        (f"{HEADER}\n0,1,1,1,1,1\n0,1,1,1,1,1", "line 3: time_s does not rise"),
        (f"{HEADER}\n0,1,1,1,1,1\n1,1,nan,1,1,1", "line 3, column 3"),
        (f"{HEADER}\n0,1,1,1,1,1\n90000,1,1,1,1,1", "in seconds"),
    ],
)
def test_malformed_log_is_rejected(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    assert message in run_cli_error(
        "calibrate", "motors", "--log", tmp_path / "a.csv", "--robot=epuck", "--out", tmp_path / "a"
    )


def test_partial_profile_preserves_tables_of_other_fits(tmp_path):
    (tmp_path / "out.toml").write_text("infrared.front.gain = 0.5\nwheels.gain = 0.1")
    calibrate_motors(
        tmp_path, "--log", write_log(tmp_path / "a.csv", simulate_log(TYPICAL_MOTORS)), "--wheel-base-cm=5.3"
    )
    table = tomllib.loads((tmp_path / "out.toml").read_text())
    assert (table["infrared"]["front"]["gain"], table["wheels"]["gain"]) == (0.5, pytest.approx(1, abs=0.05))


@pytest.mark.parametrize(
    ("rows", "error", "lines"),
    [(slice(100, None), (25, -10, 1), [102]), (slice(100, 101), (40, 0, 0), [102, 103])],
    ids=["lifted", "spike"],
)
def test_jumps_are_named_and_do_not_move_the_fit(tmp_path, rows, error, lines):
    log = simulate_log(TYPICAL_MOTORS)
    positions = (log[rows, 1] + 1j * log[rows, 2]) * np.exp(1j * error[2]) + complex(*error[:2])
    log[rows, 1:4] = np.column_stack([positions.real, positions.imag, log[rows, 3] + error[2]])
    path = write_log(tmp_path / "a.csv", log)
    fit = calibrate_motors(tmp_path, "--log", path, "--wheel-base-cm=5.2")
    labels = ", ".join(f"line {line} of {path}" for line in lines)
    assert fit["faults"] == [f"The pose jumps at {labels}. The fit ignores those steps."]
    assert [fit["robots"][0][key] for key in MotorParameters._fields[:3]] == pytest.approx(
        TYPICAL_MOTORS[:3], rel=0.01
    )


def test_fit_that_is_worse_on_held_out_data_is_not_written(tmp_path):
    log = write_log(tmp_path / "a.csv", simulate_log(MotorParameters(0.94, 1.06, 5.4, 0.02, 0.02)))
    check = write_log(tmp_path / "b.csv", simulate_log(MotorParameters(1, 1, 5.4, 0.02, 0.02), seed=1))
    options = "--log", log, "--check", check, "--wheel-base-cm=5.4", "--out", tmp_path / "out.toml"
    assert "raises the held-out error" in run_cli_error("calibrate", "motors", *options)
    assert not (tmp_path / "out.toml").exists()


def test_real_thymio_fit_that_is_worse_on_another_run_is_not_written(tmp_path):
    log, check = (require_data_file("thymio", f"vicon_{number}.csv") for number in (1, 2))
    options = "--log", log, "--check", check, "--wheel-base-cm=9.5", "--out", tmp_path / "out.toml"
    message = run_cli_error("calibrate", "motors", *options)
    assert "raises the held-out error from 6.80" in message
    assert f"jumps at line 3 of {log}" in message
    assert not (tmp_path / "out.toml").exists()
