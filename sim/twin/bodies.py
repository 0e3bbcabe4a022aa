"""The floor, walls, robots and tokens as PyBullet bodies.

The unit of length is the robot's radius, since PyBullet's tolerances suit bodies of about size 1. Robots and
tokens are attached to the world by joints that let them translate and yaw, but not tip. Their weight rests on
their wheels or on one foot, so floor friction provides all traction and all resistance.
"""

import cmath
import functools
import math
import weakref
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from messor.core.angles import Floats
from messor.core.errors import InputError
from messor.sim.teams.task import TeamTask, TokenKind
from messor.sim.twin.perturbations import Perturbations

try:
    import pybullet
except ImportError as error:
    raise InputError(
        'The twin and the virtual arena need PyBullet. Install Messor with its extra: pip install ".[twin]"'
    ) from error

GRAVITY_CM_S2 = 981.0
TYRE_FRICTION = 0.7  # rubber on the floor
FOOT_FRICTION = 0.4  # plastic on the floor
SIDE_FRICTION = 0.2  # plastic on plastic
X, Y, Z, HULL, AXLE, LEFT, RIGHT = range(7)  # joints, and the links that they move
# Collision groups.
SIDES = 1
FEET = 2
FLOOR = 4
# Wheels and feet are spheres that can extend past their body, so they collide only with the floor.
_COLLISION_MASKS = {SIDES: SIDES, FEET: FLOOR, FLOOR: FEET}
WHEEL_RADIUS = 0.4
_CLEARANCE = 0.05  # between a hull and the floor
_WALL_THICKNESS = 4.0
# As multiples of the robot's height: the walls, the rays that hit tokens, and the rays that pass over them.
_WALL_HEIGHT = 2.0
_LOW_RAY_HEIGHT = 0.3
_HIGH_RAY_HEIGHT = 0.8
_MAX_LOW_RAY_HEIGHT = 0.8  # as a multiple of the tokens' height
_MAX_RAYS_PER_BATCH = 8192
_RECAST_STEP = 0.02
NO_BODY = -1
_HULL_MASS_FRACTION = 0.9
_FEET_MASS_FRACTION = 0.1
# A high inertia about the axle, as a geared motor has. The solver converges poorly with light wheels.
_WHEEL_INERTIA = (0.01, 1, 0.01)
_SOLVER_ITERATIONS = 20
_ORIGIN = (0, 0, 0)
_UPRIGHT = (0, 0, 0, 1)
_AXES = np.eye(3).tolist()


class BulletClient:
    """A PyBullet client with its own world. Its attributes are those of the `pybullet` module."""

    def __init__(self) -> None:
        self._client = pybullet.connect(pybullet.DIRECT)
        weakref.finalize(self, pybullet.disconnect, self._client)

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(pybullet, name)
        attribute = (
            functools.partial(attribute, physicsClientId=self._client) if callable(attribute) else attribute
        )
        setattr(self, name, attribute)
        return attribute


class BulletBodies:
    """The bodies of one arena. `bodies` lists the PyBullet ids of the robots, then those of the tokens.

    `walls` lists the ids of the outer walls, and `obstacles` those of all parts of obstacles. `home_wall` is
    the id of the white wall, or None.
    """

    def __init__(self, task: TeamTask, step_s: float, perturbations: Perturbations) -> None:
        """Create the bodies of `task`, with the frictions of `perturbations`."""
        body = task.robot.body
        self.unit_cm = body.radius_cm
        # PyBullet multiplies the frictions of the two sides of a contact.
        self._side_friction = math.sqrt(SIDE_FRICTION * perturbations.side_friction)
        self._foot_friction = FOOT_FRICTION * perturbations.token_friction
        self.engine = BulletClient()
        self.engine.setGravity(0, 0, -GRAVITY_CM_S2 / self.unit_cm)
        self.engine.setPhysicsEngineParameter(
            fixedTimeStep=step_s, numSolverIterations=_SOLVER_ITERATIONS, deterministicOverlappingPairs=1
        )
        floor_shape = self.engine.createCollisionShape(self.engine.GEOM_PLANE)
        self._create_static_body(floor_shape, _ORIGIN, FLOOR)
        robot_height = body.top_cm / self.unit_cm
        self._robot_height = robot_height
        geometry = task.arena.geometry
        corners = geometry.vertices / self.unit_cm @ (1, 1j)
        walls = [
            self._create_wall(start, end) for start, end in zip(corners, np.roll(corners, -1), strict=True)
        ]
        for wall in walls:
            self._set_surface(wall, -1, SIDES, self._side_friction * perturbations.wall_lining.friction)
        self.walls = walls
        home_wall_index = task.arena.home_wall_index
        self.home_wall = None if home_wall_index is None else walls[home_wall_index]
        self.obstacles = [
            part for capsule in geometry.capsules / self.unit_cm for part in self._create_obstacle(capsule)
        ]
        token_height = body.token_top_cm / self.unit_cm
        self._low_ray_height = min(_LOW_RAY_HEIGHT * robot_height, _MAX_LOW_RAY_HEIGHT * token_height)
        hull_height = token_height if body.pusher else robot_height
        hull = self._create_hull_shape(body.outline_cm / self.unit_cm, _CLEARANCE, hull_height)
        chassis = None
        if body.pusher:
            chassis_outline = body.chassis.outline_cm / self.unit_cm
            chassis = self._create_hull_shape(chassis_outline, hull_height, robot_height)
        half_track = task.robot.wheels.base_cm / self.unit_cm / 2
        self.robots = [
            self._create_movable_body(hull, 1.0, [half_track, -half_track], grip * TYRE_FRICTION, chassis)
            for grip in perturbations.grip
        ]
        self.tokens = [self._create_token(kind, token_height) for kind in task.token_list]
        self.bodies = self.robots + self.tokens

    def set_pose(self, body: int, pose: NDArray[np.float64]) -> None:
        """Put `body` at rest at `pose`, which is x and y in cm and the heading in radians."""
        values = (pose[0] / self.unit_cm, pose[1] / self.unit_cm, 0.0, pose[2])
        for joint, value in enumerate(values):
            self.engine.resetJointState(body, joint, value, 0.0)

    def get_poses(self, bodies: list[int]) -> NDArray[np.float64]:
        """Return the (bodies, 3) poses of `bodies`: x and y in cm, and the unwrapped heading in radians."""
        states = [state[0] for body in bodies for state in self.engine.getJointStates(body, (X, Y, HULL))]
        return np.reshape(states, (-1, 3)) * (self.unit_cm, self.unit_cm, 1)

    def cast_rays(
        self, origins_cm: Floats, ends_cm: Floats, sees_tokens: ArrayLike
    ) -> tuple[NDArray[np.int64], Floats]:
        """Cast horizontal rays from (..., 2) `origins_cm` to `ends_cm`, over the tokens unless `sees_tokens`.

        Returns the (...) ids of the first bodies hit, or NO_BODY, and the fractions of the rays' lengths.
        A ray does not hit the body in which it starts.
        """
        shape = ends_cm.shape[:-1]
        points = np.empty((2, *shape, 3))
        points[0, ..., :2] = origins_cm / self.unit_cm
        points[1, ..., :2] = ends_cm / self.unit_cm
        points[..., 2] = np.where(sees_tokens, self._low_ray_height, _HIGH_RAY_HEIGHT * self._robot_height)
        origins, ends = points.reshape(2, -1, 3).tolist()
        hits = []
        for start in range(0, len(origins), _MAX_RAYS_PER_BATCH):
            batch = slice(start, start + _MAX_RAYS_PER_BATCH)
            hits += self.engine.rayTestBatch(origins[batch], ends[batch], collisionFilterMask=SIDES)
        hit_bodies = np.array([hit[0] for hit in hits], int)
        fractions = np.array([hit[2] for hit in hits])
        for index in np.flatnonzero(fractions == 0):
            hit_bodies[index], fractions[index] = self._recast_ray(*points.reshape(2, -1, 3)[:, index])
        return hit_bodies.reshape(shape), fractions.reshape(shape)

    def _recast_ray(self, origin: Floats, end: Floats) -> tuple[int, float]:
        """Return the body and the fraction of a ray's first hit beyond the body in which it starts.

        PyBullet usually ignores that body, but sometimes reports it at a fraction of 0. So advance the ray.
        """
        length = math.dist(origin, end)
        for start_fraction in np.arange(_RECAST_STEP, length, _RECAST_STEP) / length:
            start = origin + start_fraction * (end - origin)
            (hit,) = self.engine.rayTestBatch([start.tolist()], [end.tolist()], collisionFilterMask=SIDES)
            if hit[2]:
                return hit[0], start_fraction + hit[2] * (1 - start_fraction)
        return NO_BODY, 1.0

    def _create_wall(self, start: complex, end: complex) -> int:
        """Create the outer wall right of the line from `start` to `end`, overlapping its neighbours."""
        direction = (end - start) / abs(end - start)
        centre = (start + end) / 2 - 1j * direction * _WALL_THICKNESS / 2
        return self._create_box(centre, direction, abs(end - start) + 2 * _WALL_THICKNESS, _WALL_THICKNESS)

    def _create_obstacle(self, capsule: Floats) -> list[int]:
        """Create a cylinder at each distinct end of `capsule`, and a box between them. Return their ids."""
        x0, y0, x1, y1, radius = capsule.tolist()
        shape = self.engine.createCollisionShape(
            self.engine.GEOM_CYLINDER, radius=radius, height=2 * _WALL_HEIGHT * self._robot_height
        )
        parts = [self._create_static_body(shape, (x0, y0, 0), SIDES)]
        if axis := complex(x1 - x0, y1 - y0):
            parts.append(self._create_static_body(shape, (x1, y1, 0), SIDES))
            parts.append(self._create_box(complex(x0, y0) + axis / 2, axis, abs(axis), 2 * radius))
        return parts

    def _create_box(self, centre: complex, direction: complex, length: float, thickness: float) -> int:
        """Create a static box as high as the walls, whose `length` lies along `direction`."""
        half_extents = (length / 2, thickness / 2, _WALL_HEIGHT * self._robot_height)
        shape = self.engine.createCollisionShape(self.engine.GEOM_BOX, halfExtents=half_extents)
        return self._create_static_body(
            shape, (centre.real, centre.imag, 0), SIDES, heading=cmath.phase(direction)
        )

    def _create_token(self, kind: TokenKind, height: float) -> int:
        """Create a cylinder whose floor friction takes `kind.pushers` robots to overcome."""
        engine = self.engine
        radius = kind.diameter_cm / self.unit_cm / 2
        shape = engine.createCollisionShape(
            engine.GEOM_CYLINDER,
            radius=radius,
            height=height - _CLEARANCE,
            collisionFramePosition=(0, 0, (height + _CLEARANCE) / 2),
        )
        # A robot has mass 1, and its maximum force is the one at which its tyres slip.
        mass = (kind.pushers - 1 + kind.friction_margin) * TYRE_FRICTION / FOOT_FRICTION
        token = self._create_movable_body(shape, mass, [0.0], self._foot_friction)
        # A uniform disc resists rotation as if its friction acted at 2/3 of its radius.
        torque = 2 / 3 * radius * self._foot_friction * mass * GRAVITY_CM_S2 / self.unit_cm
        engine.setJointMotorControl2(token, HULL, engine.VELOCITY_CONTROL, targetVelocity=0, force=torque)
        return token

    def _create_static_body(self, shape: int, position: Any, group: int, heading: float = 0.0) -> int:
        """Create an immovable body in the collision `group`, and return its id."""
        body = self.engine.createMultiBody(
            0,
            shape,
            basePosition=position,
            baseOrientation=self.engine.getQuaternionFromEuler((0, 0, heading)),
            useMaximalCoordinates=True,
        )
        self._set_surface(body, -1, group, 1.0 if group == FLOOR else self._side_friction)
        return int(body)

    def _set_surface(self, body: int, link: int, group: int, friction: float) -> None:
        """Set the collision group and friction of a link."""
        self.engine.changeDynamics(body, link, lateralFriction=friction)
        self.engine.setCollisionFilterGroupMask(body, link, group, _COLLISION_MASKS[group])

    def _create_hull_shape(self, outline: NDArray[np.float64], bottom: float, top: float) -> int:
        """Return the collision shape that extrudes a robot's (points, 2) `outline` from `bottom` to `top`."""
        vertices = [(x, y, z) for x, y in outline.tolist() for z in (bottom, top)]
        return int(self.engine.createCollisionShape(self.engine.GEOM_MESH, vertices=vertices))

    def _create_movable_body(
        self, hull: int, mass: float, foot_offsets: list[float], friction: float, chassis: int | None = None
    ) -> int:
        """Create a robot or a token, with a foot at each lateral position in `foot_offsets`.

        A single foot is fixed. Two feet are wheels, on an axle that rolls so that they carry equal weight.
        If `hull` is a pusher, `chassis` is the shape above it, which becomes the last link.
        """
        engine = self.engine
        foot = engine.createCollisionShape(engine.GEOM_SPHERE, radius=WHEEL_RADIUS)
        prismatic = engine.JOINT_PRISMATIC
        revolute = engine.JOINT_REVOLUTE
        foot_mass = _FEET_MASS_FRACTION * mass / len(foot_offsets)
        # Each link has a mass, a shape, a position, a parent, a joint type and an axis.
        links: list[tuple[Any, ...]] = [(0, -1, _ORIGIN, link, prismatic, _AXES[link]) for link in (X, Y, Z)]
        links.append((_HULL_MASS_FRACTION * mass, hull, _ORIGIN, Z + 1, revolute, _AXES[Z]))
        if len(foot_offsets) == 1:
            links.append((foot_mass, foot, (0, 0, WHEEL_RADIUS), HULL + 1, engine.JOINT_FIXED, _AXES[Z]))
        else:
            links.append((0, -1, _ORIGIN, HULL + 1, revolute, _AXES[X]))
            links += [
                (foot_mass, foot, (0, y, WHEEL_RADIUS), AXLE + 1, revolute, _AXES[Y]) for y in foot_offsets
            ]
        feet = range(len(links) - len(foot_offsets), len(links))
        if chassis is not None:
            links.append((0, chassis, _ORIGIN, HULL + 1, engine.JOINT_FIXED, _AXES[Z]))
        masses, shapes, positions, parents, joints, axes = zip(*links, strict=True)
        link_count = len(links)
        body = engine.createMultiBody(
            linkMasses=masses,
            linkCollisionShapeIndices=shapes,
            linkVisualShapeIndices=[-1] * link_count,
            linkPositions=positions,
            linkOrientations=[_UPRIGHT] * link_count,
            linkInertialFramePositions=[_ORIGIN] * link_count,
            linkInertialFrameOrientations=[_UPRIGHT] * link_count,
            linkParentIndices=parents,
            linkJointTypes=joints,
            linkJointAxis=axes,
        )
        engine.changeDynamics(body, -1, linearDamping=0, angularDamping=0)
        engine.setJointMotorControlArray(
            body, range(feet.start), engine.VELOCITY_CONTROL, forces=[0] * feet.start
        )
        for link in (HULL, *range(feet.stop, link_count)):
            self._set_surface(body, link, SIDES, self._side_friction)
        for link in feet:
            self._set_surface(body, link, FEET, friction)
            if len(foot_offsets) > 1:
                engine.changeDynamics(body, link, localInertiaDiagonal=_WHEEL_INERTIA)
        return int(body)
