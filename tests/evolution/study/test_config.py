"""Tests loading study files, and the conditions and seeds that they give."""

import shutil
from collections import Counter

import pytest
from support.foraging import ROUND_ROBOT

from messor.core.errors import InputError
from messor.evolution.experiment_loader import load_experiment
from messor.evolution.study.config import load_study


@pytest.fixture
def load_from_text(tmp_path):
    def load_from_text(text, **options):
        (tmp_path / "study.toml").write_text(f"experiment = 'individual'\n{text}")
        return load_study(tmp_path / "study.toml", **options)

    return load_from_text


def test_factors_with_dotted_or_quoted_keys_are_crossed(load_from_text):
    study = load_from_text("[factors]\nteam.size = [2, 4]\n'Selection.Level' = ['team', 'Individual']")
    assert [condition.name for condition in study.conditions] == [
        "2-team",
        "2-individual",
        "4-team",
        "4-individual",
    ]
    expected_experiment = load_experiment("individual", {"team.size": 4, "selection.level": "individual"})
    assert study.conditions[-1].experiment == expected_experiment
    assert study.claims[0].comparisons[0] == "2-individual != 2-team"


@pytest.mark.parametrize("name", ["task", "optimizer", "selection"])
def test_factor_may_have_the_name_of_a_table_without_subtables(load_from_text, name):
    study = load_from_text(f"factors.{name} = {{ few.team.size = 2, many.team.size = 9 }}")
    assert {name: task.team.size for name, task in study.experiments.items()} == {"few": 2, "many": 9}


def test_later_override_layers_take_precedence(load_from_text):
    text = """
        set = { team.size = 2, arena.side_cm = 60, tokens.small = 2, trial.duration_s = 2 }
        factors.kind.only = { team.size = 3, arena.side_cm = 70, tokens.small = 3 }
        groups.first.set = { team.size = 4, arena.side_cm = 80 }
    """
    task = load_from_text(text, overrides={"team.size": 5}).conditions[0].experiment
    assert (task.team.size, task.arena.side_cm, task.tokens["small"], task.trial.duration_s) == (5, 80, 3, 2)


def test_robot_path_is_relative_to_study_file(load_from_text, tmp_path):
    shutil.copy(ROUND_ROBOT, tmp_path / "round.toml")
    study = load_from_text("factors.robot = ['alice', 'round.toml']")
    assert [condition.experiment.robot.camera is None for condition in study.conditions] == [False, True]


def test_run_seeds_are_unique_and_stable_under_extension(load_from_text):
    def derive_seeds(study):
        return {
            (condition.name, run): study.derive_seed(condition, run) for condition, run in study.list_runs()
        }

    original_seeds = derive_seeds(load_from_text("factors.team.size = [4]", runs=3))
    extended_seeds = derive_seeds(load_from_text("factors.team.size = [2, 4]"))
    assert original_seeds.items() < extended_seeds.items()
    assert len(set(extended_seeds.values())) == 20
    assert not set(original_seeds.values()) & set(
        derive_seeds(load_from_text("factors.team.size = [4]", seed=1)).values()
    )


def test_every_prefix_of_run_order_is_balanced():
    study = load_study("waibel2009")
    run_counts = Counter()
    for condition, _ in study.list_runs():
        run_counts[condition.name] += 1
        assert all(
            run_counts[other.name] >= min(run_counts[condition.name] - 1, other.runs)
            for other in study.conditions
        )


def test_waibel2009_matches_published_design():
    study = load_study("waibel2009")
    assert [claim.id for claim in study.claims] == [f"W{number}" for number in range(1, 39)]
    assert [claim.id for claim in study.claims if not claim.comparisons] == ["W36", "W37"]
    by_name = {condition.name: condition for condition in study.conditions}
    for number, preset in enumerate(("individual", "cooperative", "altruistic"), 1):
        assert by_name[f"main-task{number}-hot"].experiment == load_experiment(preset)
    assert [condition.runs for condition in study.conditions if condition.group == "main"] == [20] * 12
    for condition in study.conditions:
        evolution = condition.experiment.evolution
        is_homogeneous = condition.experiment.team.composition == "homogeneous"
        assert (is_homogeneous, condition.experiment.selection.level[0]) == (
            "-ho" in condition.name,
            condition.name[-1],
        )
        if condition.group in ("equal", "credit"):
            assert (
                evolution.teams * (1 if is_homogeneous else 10),
                evolution.trials * (10 if is_homogeneous else 1),
            ) == (100, 10)


@pytest.mark.parametrize(
    ("text", "message_pattern"),
    [
        ("rnus = 3", "Did you mean 'runs'"),
        ("factors.team.size = [2, 3]\ngroups.a.set.team.size = 4", "the factor team.size has no effect"),
        ("factors.team.size = [2]\ngroups.a.cross = []", "no group crosses"),
        ("factors.team.size = [2]\ngroups.a.only.team.size = []", "is empty"),
        ("runs = 0", "runs is 0"),
        ("factors.team.size = 3", "factors.team.size is 3"),
        ("factors.team.size = []", "a list of values"),
        ("factors.team.size = [3, 3]", "two levels"),
        ("factors.team.sise = [3]", "condition 3: team: unknown key 'sise'"),
        ("factors.taem.size = [3]", "factors.taem"),
        ("factors.arena.side_cm = [50, 8]", "condition 8: .*too small"),
        ("groups.a.cross = ['size']", "unknown factor 'size'"),
        ("factors.team.size = [3]\ngroups.a.only.team.size = [4]", "unknown level '4'"),
        ("claims = [{id = 'A', comparisons = ['base > bass']}]", "Did you mean 'base'"),
        ("claims = [{id = 'A', comparisons = ['base > 0.5']}]", 'write "value"'),
        ("claims = [{id = 'A', comparisons = ['base beats base']}]", "around one of"),
        ("claims = [{id = 'A', comparisons = ['base:large_share > base']}]", "unknown measure"),
        ("claims = [{id = 'A', comparisons = ['base:best@0 > base']}]", "generation from 1"),
        ("claims = [{id = 'A', comparisons = ['base:points = base:points']}]", "not points"),
        ("claims = [{id = 'A'}, {id = 'A'}]", "two claims"),
        (
            f"factors.team.size = {[*range(1, 51)]}\nfactors.tokens.small = {[*range(1, 51)]}",
            "2,000 conditions",
        ),
    ],
)
def test_invalid_study_file_raises_input_error(load_from_text, text, message_pattern):
    with pytest.raises(InputError, match=message_pattern):
        load_from_text(text)


def test_unmatched_skip_pattern_raises_input_error(load_from_text):
    text = "skip = ['{}']\nfactors.selection.level = ['team', 'individual']"
    assert [condition.runs for condition in load_from_text(text.format("Ind*")).conditions] == [10, 0]
    with pytest.raises(InputError, match=r"skip: .*'individual'"):
        load_from_text(text.format("individul"))


def test_scale_overrides_file_and_run_count_keeps_skipped_conditions_at_zero():
    tenth, full = (load_study("bernard2016", runs=3, scale=scale) for scale in (None, "Full"))
    for study, evaluation_count, skipped_count in ((tenth, 9000, 10), (full, 90_000, 0)):
        pair_configs = [
            condition.experiment.evolution
            for condition in study.conditions
            if condition.experiment.kind == "pairs"
        ]
        assert {config.population * config.generations for config in pair_configs} == {evaluation_count}
        assert [condition.runs for condition in study.conditions].count(0) == skipped_count
        assert len(study.list_runs()) == 3 * (len(study.conditions) - skipped_count)


def test_override_applies_only_to_kinds_with_that_key():
    study = load_study("bernard2016", {"trial.steps": 7, "variation.every": 3})
    assert study.experiments["table6-n40"].trial.steps == 7
    assert study.experiments["figure4-n20"].variation.every == 3
    with pytest.raises(InputError, match="unknown key 'step'"):
        load_study("bernard2016", {"trial.step": 7})
