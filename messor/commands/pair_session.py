"""Opens a rig for the pair task, for both the commands and `Robots`."""

from collections.abc import Iterator
from contextlib import contextmanager

from messor.commands.rig_session import has_fixed_robots, load_virtual_config, open_rig_session
from messor.hardware.rig.config import Rig
from messor.hardware.rig.session import RigSession
from messor.hardware.trials import pair_plan
from messor.sim.pairs.task import PairTask
from messor.sim.robots.profile import load_profile

_VIRTUAL_PROFILE_NAME = "epuck"
# The pixels of image height for each robot radius of the arena's side, at which markers are still read.
_PIXELS_PER_RADIUS = 20


@contextmanager
def open_pair_rig(
    rig_name: str, task: PairTask, duration_s: float | None = None
) -> Iterator[tuple[RigSession, Rig, pair_plan.PairPlan]]:
    """Yield the session, the rig as the tracker must see it, and `task` as scaled to that rig.

    A virtual arena has e-pucks, and is as large as the task's or as its camera allows.
    """
    profile = load_profile(_VIRTUAL_PROFILE_NAME)
    side_cm = task.arena.side_cm * pair_plan.compute_scale(task, profile)
    if not has_fixed_robots(rig_name):
        max_side_radii = load_virtual_config(rig_name).height_px / _PIXELS_PER_RADIUS
        side_cm = min(side_cm, round(max_side_radii * profile.body.radius_cm))
    virtual_plan = pair_plan.plan_pair_trial(task, profile, side_cm, duration_s)
    with open_rig_session(rig_name, virtual_plan.create_team_task(profile)) as session:
        rig = session.rig
        pair_plan.check_pair_rig(rig)
        plan = pair_plan.plan_pair_trial(task, rig.robot, rig.required_arena.side_cm, duration_s)
        arena = plan.create_team_task(rig.robot).arena
        yield session, rig.model_copy(update={"tokens": {}, "arena": arena}), plan
