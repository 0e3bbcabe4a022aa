"""Tests `messor demo`."""

import pytest
from support import emulated_robots
from support.cli import run_cli, run_cli_ok

from messor.commands import demo
from messor.hardware.virtual.config import VirtualConfig

TINY_RUN = {
    "evolution": {"generations": 2, "teams": 6, "trials": 1, "retest_trials": 5},
    "trial.duration_s": 2,
}


@pytest.fixture(autouse=True)
def _shrink_demo(monkeypatch):
    """Reduce the demo to two robots, two generations, short trials and a small image."""
    arena = {"team.size": 2, "tokens.small": 1, "arena.side_cm": 52}
    virtual_config = VirtualConfig.validate_dict({"height_px": 600}, "the test")
    monkeypatch.setattr(demo, "_OVERRIDES", arena | TINY_RUN)
    monkeypatch.setattr(VirtualConfig, "from_rig_name", lambda _: virtual_config)


def test_demo_writes_one_report_and_resumes(tmp_path):
    emulated_robots.require_packages("gcc")
    run_cli_ok("demo", "--out", tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.count("<svg") == 5
    assert "No physical robot" in page
    assert "2 Elisa-3 with pusher, flashed, virtual arena" in page
    assert "Held-out" not in run_cli_ok("demo", "--out", tmp_path)
    assert (tmp_path / "report.html").read_text("utf-8") == page


def test_demo_keeps_profile_of_another_robot(tmp_path):
    text = 'name = "Alice"\ncalibrated_on = "virtual"\n'
    (tmp_path / "fleet.toml").write_text(text)
    status, _, err = run_cli("demo", "--out", tmp_path)
    assert (status, (tmp_path / "fleet.toml").read_text()) == (2, text)
    assert "another --out" in err


def test_demo_without_pybullet_only_evolves(tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "find_spec", lambda _: None)
    status, _, err = run_cli("demo", "--out", tmp_path)
    assert status == 0
    assert ".[twin]" in err
    assert (tmp_path / "report.html").exists()
