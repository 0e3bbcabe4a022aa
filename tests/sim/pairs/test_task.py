import pytest

from messor.core.errors import InputError
from messor.sim.pairs.task import PairTask


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"arena": {"side_cm": 300}}, "too small"),
        ({"targets": {"contact_cm": 41}}, "no robot can reach"),
        ({"robot": {"max_speed_cm_per_step": 30}}, "Use 12 or less"),
        ({"targets": {"reward_alone": 0, "reward_shared": 0}}, "both rewards"),
        ({"targets": {"count": 501}}, "targets.count"),
    ],
)
def test_infeasible_task_raises_input_error(data, message):
    with pytest.raises(InputError, match=message):
        PairTask.validate_dict(data, "task")
