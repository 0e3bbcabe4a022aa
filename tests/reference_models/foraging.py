"""A reference implementation of docs/model.md in float64, without noise and sharing no code with the kernel.

Points are complex numbers and headings are angles. All bodies and walls are tested, with no culling.
It covers the sensors, the wheels and the quasi-static solver.
"""

import cmath
import math
from dataclasses import dataclass

SLOP = 0.125


@dataclass
class Body:
    position: complex
    heading: float
    radius: float
    token_kind: object = None  # None for a robot
    displacement: complex = 0j

    def locate_sensor(self, mount):
        return self.position + complex(mount.x_cm, mount.y_cm) * cmath.rect(1, self.heading)


def create_bodies(task, poses):
    """Return the bodies at the kernel's (4, bodies) `poses`."""
    kinds = [None] * task.team.size + task.token_list
    return [
        Body(complex(x, y), math.atan2(sin, cos), radius, kind)
        for (x, y, cos, sin), radius, kind in zip(poses.T.tolist(), task.radii_cm, kinds, strict=True)
    ]


def compute_echo(sensor, distance, off_axis_angle, size_factor):
    """Return the echo of a surface. `size_factor` is 1 for a wall, and radius / distance for a disc."""
    proximity = max(1 - distance / sensor.range_cm, 0)
    edge_cos = math.cos(math.radians(sensor.half_angle_deg))
    lobe = max(math.cos(off_axis_angle) - edge_cos, 0) / (1 - edge_cos)
    if sensor.response:
        values = [*sensor.response, 0, 0]
        fraction, index = math.modf(max(1 - proximity, 0) * len(sensor.response))
        response = (1 - fraction) * values[int(index)] + fraction * values[int(index) + 1]
    else:
        response = proximity**2 * (1 - sensor.steepness + sensor.steepness * proximity**2)
    return response * lobe * size_factor


def read_infrared(task, bodies, robot_index, name):
    """Return the signal of the sensor `name` before offset, noise and saturation."""
    robot = bodies[robot_index]
    sensor = task.robot.infrared[name]
    origin = robot.locate_sensor(sensor)
    axis = robot.heading + math.radians(sensor.bearing_deg)
    side, depth = task.arena.size_cm
    wall_distances = {0: side - origin.real, 90: depth - origin.imag, 180: origin.real, 270: origin.imag}
    echoes = [
        compute_echo(sensor, distance, math.radians(normal_deg) - axis, 1)
        for normal_deg, distance in wall_distances.items()
    ]
    for body in bodies:
        if body is not robot and (body.token_kind is None or sensor.sees_tokens):
            offset, radius = (0, body.radius) if body.token_kind else task.robot.body.reflecting_circle
            distance, bearing = cmath.polar(body.position + cmath.rect(offset, body.heading) - origin)
            echoes.append(compute_echo(sensor, distance - radius, bearing - axis, radius / distance))
    robot_gain = task.robot.get_team_variations(task.team.size)[robot_index].infrared_gain.get(name, 1)
    return sensor.gain * robot_gain * max(echoes)


def is_ray_blocked(origin, angle, disc):
    """Return whether |origin + s e^(i angle) - centre| = radius has a root s > 0."""
    offset = origin - disc.position
    linear_term = 2 * (offset.real * math.cos(angle) + offset.imag * math.sin(angle))
    discriminant = linear_term**2 - 4 * (abs(offset) ** 2 - disc.radius**2)
    return discriminant > 0 and math.sqrt(discriminant) - linear_term > 0


def is_pixel_white(task, bodies, robot, angle):
    """Return whether the ray from `robot` at `angle` reaches the home wall past all other robots."""
    if math.sin(angle) >= 0:
        return False
    x_at_home = robot.position.real - robot.position.imag / math.tan(angle)
    occluders = (body for body in bodies if body.token_kind is None and body is not robot)
    is_blocked = any(is_ray_blocked(robot.position, angle, occluder) for occluder in occluders)
    return 0 < x_at_home < task.arena.side_cm and not is_blocked


def read_camera(task, bodies, robot_index):
    robot = bodies[robot_index]
    half_angle = math.radians(task.robot.camera.half_angle_deg)
    bearings = [half_angle - pixel * 2 * half_angle / 5 for pixel in range(6)]
    is_white = [is_pixel_white(task, bodies, robot, robot.heading + bearing) for bearing in bearings]
    return {
        "camera_left": 255 if sum(is_white[:3]) < 2 else 0,
        "camera_right": 255 if sum(is_white[3:]) < 2 else 0,
    }


def to_counts(reading):
    """Scale `reading` to the range from 0 to 255, with saturation but without rounding."""
    return 255 * min(max(reading, 0), 1)


def read_sensors(task, bodies, robot_index):
    """Return the readings of one robot, by sensor name."""
    readings = read_camera(task, bodies, robot_index) if task.robot.camera else {}
    for name, sensor in task.robot.infrared.items():
        readings[name] = to_counts(sensor.offset + read_infrared(task, bodies, robot_index, name))
    for name, sensor in task.robot.ground.items():
        readings[name] = to_counts(1 - bodies[robot_index].locate_sensor(sensor).imag / task.arena.size_cm[1])
    return readings


def compute_contrast(contrast, readings):
    gain = round(16 * contrast.gain) / 16
    return min(max(math.floor(128 + gain * (readings[contrast.plus] - readings[contrast.minus])), 0), 255)


def compute_wheel_travel(task, outputs, wheel_gain, time_s):
    """Return the cm that a wheel has rolled by `time_s`, as the sum of its step responses to `outputs`."""
    wheels = task.robot.wheels
    travel = 0.0
    previous_speed = 0.0
    for step, output in enumerate(outputs):
        nominal_speed = wheels.max_speed_cm_s * output / 1024
        speed = (
            nominal_speed * wheels.gain * wheel_gain if abs(nominal_speed) >= wheels.dead_zone_cm_s else 0.0
        )
        elapsed_s = time_s - step * task.robot.control_period_s - task.robot.command_delay_s
        if elapsed_s > 0:
            lag_s = wheels.lag_s * (1 - math.exp(-elapsed_s / wheels.lag_s)) if wheels.lag_s else 0
            travel += (speed - previous_speed) * (elapsed_s - lag_s)
        previous_speed = speed
    return travel


def drive_robot(task, robot, left_cm, right_cm):
    """Rotate `robot` about the centre of its wheels' arc, and set its unconstrained displacement."""
    rotation = (right_cm - left_cm) / task.robot.wheels.base_cm
    arc_length = (left_cm + right_cm) / 2
    if abs(rotation) < 1e-7:
        robot.displacement = cmath.rect(arc_length, robot.heading)
    else:
        centre_offset = cmath.rect(arc_length / rotation, robot.heading + math.pi / 2)
        robot.displacement = centre_offset - centre_offset * cmath.rect(1, rotation)
    robot.heading += rotation


def project_vector(vector, angle):
    return abs(vector) * math.cos(cmath.phase(vector) - angle)


@dataclass
class Pair:
    body_a: Body
    body_b: Body
    normal: float  # the angle from A to B
    separation: float

    def compute_approaches(self):
        """Return the displacement of each body toward the other."""
        return (
            project_vector(self.body_a.displacement, self.normal),
            -project_vector(self.body_b.displacement, self.normal),
        )

    def compute_penetration(self):
        return max(sum(self.compute_approaches()) - self.separation, 0)

    def apply_corrections(self, correction_a, correction_b):
        """Displace each body away from the other by its correction in cm."""
        self.body_a.displacement -= cmath.rect(correction_a, self.normal)
        self.body_b.displacement += cmath.rect(correction_b, self.normal)


def create_pair(task, body_a, body_b):
    """Return the pair's geometry. A token collides with a robot's outline, and other bodies as discs."""
    distance, bearing = cmath.polar(body_b.position - body_a.position)
    face_offset = task.robot.body.flat_front_cm
    if face_offset and body_a.token_kind is None and body_b.token_kind is not None:
        corner_angle = math.acos(face_offset / body_a.radius)
        if abs(math.remainder(bearing - body_a.heading, math.tau)) < corner_angle:
            local_position = cmath.rect(distance, bearing - body_a.heading)
            half_width = body_a.radius * math.sin(corner_angle)
            closest_point = complex(face_offset, min(max(local_position.imag, -half_width), half_width))
            distance, bearing = cmath.polar(local_position - closest_point)
            return Pair(body_a, body_b, body_a.heading + bearing, distance - body_b.radius)
    return Pair(body_a, body_b, bearing, distance - body_a.radius - body_b.radius)


def find_close_pairs(task, bodies_a, bodies_b):
    """Return the pairs that may collide, in the kernel's order, on which the result in a cluster depends."""
    pairs = [
        create_pair(task, body_a, body_b)
        for index, body_a in enumerate(bodies_a)
        for body_b in (bodies_b[index + 1 :] if bodies_b is bodies_a else bodies_b)
    ]
    return [pair for pair in pairs if pair.separation < 2 * task.robot.top_speed_cm_s * task.step_s]


def clamp_to_arena(task, bodies):
    side, depth = task.arena.size_cm
    for body in bodies:
        target = body.position + body.displacement
        x = min(max(target.real, body.radius), side - body.radius)
        y = min(max(target.imag, body.radius), depth - body.radius)
        body.displacement = complex(x, y) - body.position


def push_token(task, token, pairs, threshold_cm):
    """Set the token's displacement to the total push less friction, divided by the number of pushers."""
    full_push = task.robot.wheels.max_speed_cm_s * task.robot.wheels.gain * task.step_s
    penetrations = [
        (pair.compute_approaches()[0] - pair.separation, pair.normal)
        for pair in pairs
        if pair.body_b is token
    ]
    pushes = [
        cmath.rect(min(depth, full_push), normal) for depth, normal in penetrations if depth > threshold_cm
    ]
    force, direction = cmath.polar(sum(pushes))
    friction = (token.token_kind.pushers - 1 + token.token_kind.friction_margin) * full_push
    token.displacement = cmath.rect((force - friction) / len(pushes), direction) if force > friction else 0j


def resolve_token_contact(pair):
    """Divide the penetration of two tokens among those that one robot can move."""
    is_light = [body.token_kind.pushers == 1 for body in (pair.body_a, pair.body_b)]
    if any(is_light):
        correction = pair.compute_penetration() / sum(is_light)
        pair.apply_corrections(*(correction if is_moved else 0 for is_moved in is_light))


def split_penetration(pair):
    """Correct the slower body by half the penetration or all of its approach, and the faster by the rest."""
    approach_a, approach_b = (max(approach, 0) for approach in pair.compute_approaches())
    smaller = min(pair.compute_penetration() / 2, approach_a, approach_b)
    larger = min(pair.compute_penetration() - smaller, max(approach_a, approach_b))
    pair.apply_corrections(*((smaller, larger) if approach_a < approach_b else (larger, smaller)))


def stop_jammed_bodies(task, pairs, threshold_cm):
    """Stop approaching bodies until no pair penetrates by more than the slop."""
    slop = SLOP * task.robot.top_speed_cm_s * task.step_s
    has_converged = False
    while not has_converged:
        has_converged = True
        for pair in pairs:
            approaches = pair.compute_approaches()
            if sum(approaches) > max(pair.separation + slop, 1e-6):
                has_converged = False
                for body, approach in zip((pair.body_a, pair.body_b), approaches, strict=True):
                    if approach > min(threshold_cm, sum(approaches) / 4):
                        body.displacement = 0j


def solve_contacts(task, bodies, threshold_cm):
    """Apply the robots' displacements as far as the contacts allow, and move the tokens that they push."""
    robots = bodies[: task.team.size]
    tokens = [body for body in bodies[task.team.size :] if body.position.imag > 0]
    clamp_to_arena(task, robots)
    robot_token_pairs = find_close_pairs(task, robots, tokens)
    token_pairs = find_close_pairs(task, tokens, tokens)
    robot_pairs = find_close_pairs(task, robots, robots)
    for pair in robot_token_pairs:  # an overlap is reduced by at most one step's travel per step
        pair.separation = max(pair.separation, -task.robot.top_speed_cm_s * task.step_s)
    for token in tokens:
        token.displacement = 0j
        push_token(task, token, robot_token_pairs, threshold_cm)
    for pair in token_pairs:
        resolve_token_contact(pair)
    clamp_to_arena(task, tokens)
    for pair in token_pairs:
        split_penetration(pair)
    for pair in robot_token_pairs:
        pair.apply_corrections(pair.compute_penetration(), 0)
    for pair in robot_pairs:
        split_penetration(pair)
    clamp_to_arena(task, robots + tokens)
    stop_jammed_bodies(task, robot_token_pairs + token_pairs + robot_pairs, threshold_cm)
    for body in robots + tokens:
        body.position += body.displacement


def run_control_step(task, bodies, outputs, threshold_cm=0.0):
    """Move the bodies through the last of the control periods in (periods, robots, 2) `outputs`.

    Whether a stationary robot counts as a pusher, and whether a body that slides along another counts as
    approaching, depends on the sign of a number that is 0 except for rounding. That number is compared with
    `threshold_cm`.
    """
    period_start_s = (len(outputs) - 1) * task.robot.control_period_s
    for substep in range(task.substeps):
        start_s = period_start_s + substep * task.step_s
        end_s = period_start_s + (substep + 1) * task.step_s
        for index, variation in enumerate(task.robot.get_team_variations(task.team.size)):
            gains = variation.left_gain, variation.right_gain
            left_cm, right_cm = (
                compute_wheel_travel(task, commands, gain, end_s)
                - compute_wheel_travel(task, commands, gain, start_s)
                for commands, gain in zip(outputs[:, index].T.tolist(), gains, strict=True)
            )
            drive_robot(task, bodies[index], left_cm, right_cm)
        solve_contacts(task, bodies, threshold_cm)
