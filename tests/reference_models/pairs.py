"""A float64 reference implementation of one step of the pair task, which shares no code with the kernel."""

import math

import numpy as np


def wrap_angle(angle):
    return (angle + math.pi) % math.tau - math.pi


def compute_inputs(task, positions, robot, heading):
    """Return the 48 inputs of `robot`, from the (bodies, 2) `positions` of the robots and the targets."""
    other_bodies = [body for body in range(len(positions)) if body != robot]
    offsets = positions[other_bodies] - positions[robot]
    distances = np.hypot(*offsets.T)
    bearings = np.arctan2(offsets[:, 1], offsets[:, 0]) - heading
    camera_inputs = _compute_camera_inputs(task, other_bodies, distances, bearings)
    proximity_inputs = _compute_proximity_inputs(task, positions[robot], heading, distances, bearings)
    return np.array(camera_inputs + proximity_inputs, float)


def _compute_camera_inputs(task, bodies, distances, bearings):
    """Return, for each ray, whether the nearest hit is a robot, whether it is a target, and its proximity."""
    half_angle = math.radians(task.robot.camera_half_angle_deg)
    half_widths = np.arctan(task.targets.radius_cm / distances)
    inputs = []
    for ray in np.linspace(-half_angle, half_angle, 12):
        hits = np.flatnonzero(np.abs(wrap_angle(bearings - ray)) < half_widths)
        if len(hits):
            nearest = hits[np.argmin(distances[hits])]
            proximity = max(1 - distances[nearest] / task.robot.camera_range_cm, 0)
            inputs += [bodies[nearest] < 2, bodies[nearest] >= 2, proximity]
        else:
            inputs += [0, 0, 0]
    return inputs


def _compute_proximity_inputs(task, position, heading, distances, bearings):
    """Return the reading of each proximity ray, from the nearest body or wall that it hits."""
    radius = task.targets.radius_cm
    inputs = []
    for ray in np.radians(np.arange(0, 360, 30)):
        is_hit = np.abs(wrap_angle(bearings - ray)) < np.arcsin(radius / distances)
        lengths = list(distances[is_hit] - radius)
        direction = (math.cos(heading + ray), math.sin(heading + ray))
        for coordinate, component in zip(position, direction, strict=True):
            wall = task.arena.side_cm if component > 0 else 0
            lengths.append((wall - coordinate) / component if component else math.inf)
        gap = min(lengths) - task.robot.radius_cm
        inputs.append(np.clip(1 - gap / task.robot.proximity_range_cm, 0, 1))
    return inputs


def compute_outputs(task, genome, inputs):
    """Return the two outputs of the sigmoid network with `genome`, for the 48 `inputs`."""
    values = list(inputs)
    genes = iter(genome.tolist())
    if task.network.inputs_per_ray == 4:
        # Each camera ray's first input appears twice.
        values = np.repeat(values, [2, 1, 1] * 12 + [1] * 12).tolist()
    for neuron_count in (task.network.hidden, 2):
        sums = [sum(next(genes) * value for value in [*values, 1]) for _ in range(neuron_count)]
        values = [1 / (1 + math.exp(-5 * total)) for total in sums]
    return values


def compute_moves(task, positions, headings, outputs):
    """Return the (2, 2) positions and the (2,) headings of the robots after one step."""
    radius = task.robot.radius_cm
    new_positions = []
    new_headings = []
    for robot in (0, 1):
        left, right = task.robot.max_speed_cm_per_step * (2 * outputs[robot] - 1)
        turn = (right - left) / (2 * radius)
        chord_angle = headings[robot] + turn / 2
        chord_length = (left + right) / 2 * np.sinc(turn / math.tau)
        end = positions[robot] + chord_length * np.array([np.cos(chord_angle), np.sin(chord_angle)])
        gaps = np.hypot(*(np.delete(positions, robot, axis=0) - end).T) - radius - task.targets.radius_cm
        is_free = gaps.min() >= 0 and radius <= end.min() and end.max() <= task.arena.side_cm - radius
        new_positions.append(end if is_free else positions[robot])
        new_headings.append(headings[robot] + turn)
    collides = math.dist(*new_positions) < radius + task.targets.radius_cm
    return positions[:2] if collides else np.array(new_positions), np.array(new_headings)


def find_captures(task, poses):
    """Return [step, target, contact mask, leader mask] for each capture in the `poses` of a whole trace."""
    contact_steps = np.zeros(task.targets.count, int)
    leader_masks = np.zeros(task.targets.count, int)
    events = []
    # Contact is between robots that have moved and targets that have not yet respawned.
    offsets = poses[1:, :2, :2, None].astype(float) - poses[:-1, :2, None, 2:]
    in_contact = np.hypot(offsets[:, 0], offsets[:, 1]) <= task.targets.contact_cm
    for step, target in zip(*np.nonzero(in_contact.any(axis=1)), strict=True):
        contact_mask = sum(1 << robot for robot in (0, 1) if in_contact[step, robot, target])
        if leader_masks[target] == 0 and contact_mask != 0b11:
            leader_masks[target] = contact_mask
        contact_steps[target] += 1
        if contact_steps[target] == task.targets.contact_steps:
            events.append([step, target, contact_mask, leader_masks[target]])
            contact_steps[target] = 0
            leader_masks[target] = 0
    return events
