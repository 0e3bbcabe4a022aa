"""The integer network of `messor.controllers.integer_network`, evaluated for all robots and lanes.

Inputs, weights and activations fit in 16 bits, so they are processed in pairs; see `core.simd.halves`. An odd
number of inputs or neurons is padded with zero weights. For each pair of neurons, a robot's weights are the
two constant terms of the sums, and then, for each pair of inputs, one word of weights for each neuron.

If every team of a batch consists of clones, the weights of one robot serve all, which saves cache space.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.controllers.integer_network import HIDDEN_SHIFT, OUTPUT_SHIFT, IntegerNetwork, decode_weights
from messor.controllers.network import INPUT_ONE, OUTPUT_ONE
from messor.core.backends.cpu import load_lane
from messor.core.simd.buffers import IndexBuffer, LaneBuffer, disable_unrolling
from messor.core.simd.halves import (
    HALF_BITS,
    add_halves,
    broadcast_halves,
    dot_halves,
    multiply_halves,
    pack_array_halves,
    pack_halves,
    select_smaller_halves,
    shift_halves_left,
    shift_halves_right,
    subtract_halves,
    unpack_halves,
)
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.vector import Lanes

# The constants of `integer_network.apply_activation`, with the coefficients from the highest power down.
_SATURATION = 1800
_COEFFICIENTS = (-9046, 15963, -6726, -4150, 4096)


class NetworkState(NamedTuple):
    """The sizes of one robot's network, and the weights and activations of all robots."""

    input_count: int  # of the first layer, including recurrent inputs
    hidden_count: int  # 0 in a perceptron
    output_count: int
    is_recurrent: bool
    word_count: int  # of one robot's weights
    has_clones: IndexBuffer  # (1,) 1 if `weights` holds those of one robot, else 0
    weights: LaneBuffer  # in the order of `pack_weights`
    input_pairs: LaneBuffer  # (robots * pairs of inputs,)
    hidden_pairs: LaneBuffer  # (robots * pairs of hidden neurons,)
    output_pairs: LaneBuffer  # (robots * pairs of outputs,)
    hidden_activations: LaneBuffer  # (robots * hidden_count,) filled only if `is_recurrent`


def create_network_state(network: IntegerNetwork, robot_count: int) -> NetworkState:
    """Allocate the buffers for `robot_count` instances of `network`."""
    input_count = network.layers[0].input_count
    word_count = pack_weights(network, np.zeros((1, 1, network.gene_count), np.uint8)).size
    input_pairs, hidden_pairs, output_pairs = (
        LaneBuffer(robot_count * ((count + 1) // 2), np.int32)
        for count in (input_count, network.hidden, network.output_count)
    )
    return NetworkState(
        input_count=input_count,
        hidden_count=network.hidden,
        output_count=network.output_count,
        is_recurrent=network.recurrent,
        word_count=word_count,
        has_clones=IndexBuffer(1),
        weights=LaneBuffer(robot_count * word_count, np.int32),
        input_pairs=input_pairs,
        hidden_pairs=hidden_pairs,
        output_pairs=output_pairs,
        hidden_activations=LaneBuffer(robot_count * network.hidden if network.recurrent else 0, np.int16),
    )


def pack_weights(network: IntegerNetwork, teams: NDArray[np.uint8]) -> NDArray[np.int32]:
    """Convert (teams, robots, genes) genomes to (teams, words) weights: layer by layer, robot by robot."""
    if np.all(teams == teams[:, :1]):
        teams = teams[:, :1]
    layers = []
    matrices = network.split_layers(decode_weights(teams))
    for matrix, input_one in zip(matrices, (INPUT_ONE, OUTPUT_ONE), strict=False):
        *team_shape, neuron_count, column_count = matrix.shape
        input_count = column_count - 1
        padded_shape = (*team_shape, neuron_count + neuron_count % 2, input_count + input_count % 2)
        weights = np.zeros(padded_shape, np.int32)
        weights[..., :neuron_count, :input_count] = matrix[..., :-1]
        constant_terms = np.zeros((*padded_shape[:-1], 1), np.int32)
        constant_terms[..., :neuron_count, 0] = matrix[..., -1] * -input_one
        words = np.concatenate([constant_terms, pack_array_halves(weights)], axis=-1)
        layers.append(words.reshape(len(teams), -1, 2, words.shape[-1]).mT.reshape(len(teams), -1))
    return np.ascontiguousarray(np.hstack(layers))


@jit_inline
def load_weights(network: NetworkState, weights: NDArray[np.int32], lane: int) -> None:
    """Copy one team's row of `pack_weights` into `lane`. All lanes must get rows of the same array."""
    network.has_clones[0] = 1 if len(weights) == network.word_count else 0
    load_lane(network.weights, lane, weights)


@jit_function
def evaluate_network(
    network: NetworkState, robot_count: int, inputs: LaneBuffer, input_stride: int, outputs: LaneBuffer
) -> None:
    """Compute `outputs` from the first `input_count` of each robot's `input_stride` rows of `inputs`.

    The inputs are from -256 to 256.
    """
    _pack_inputs(network, robot_count, inputs, input_stride)
    hidden_count = network.hidden_count
    first_pairs = network.hidden_pairs if hidden_count else network.output_pairs
    neuron_count = hidden_count if hidden_count else network.output_count
    first_layer = (network.input_count, neuron_count, 0, HIDDEN_SHIFT)
    end_row = _evaluate_layer(network, robot_count, first_layer, network.input_pairs, first_pairs)
    if hidden_count:
        output_layer = (hidden_count, network.output_count, end_row, OUTPUT_SHIFT)
        _evaluate_layer(network, robot_count, output_layer, first_pairs, network.output_pairs)
        if network.is_recurrent:
            _unpack_activations(first_pairs, robot_count, hidden_count, network.hidden_activations)
    _unpack_activations(network.output_pairs, robot_count, network.output_count, outputs)


@jit_inline
def _count_pairs(count: int) -> int:
    """Return the number of words that hold `count` halves."""
    return (count + 1) >> 1


@jit_inline
def _pack_inputs(network: NetworkState, robot_count: int, inputs: LaneBuffer, input_stride: int) -> None:
    """Fill `network.input_pairs`. An odd last input is repeated."""
    pair_count = _count_pairs(network.input_count)
    for pair in range(pair_count):
        low = 2 * pair
        high = min(low + 1, network.input_count - 1)
        for robot in range(robot_count):
            row = robot * input_stride
            network.input_pairs[robot * pair_count + pair] = pack_halves(
                inputs[row + low], inputs[row + high]
            )


@jit_inline
def _unpack_activations(pairs: LaneBuffer, robot_count: int, neuron_count: int, values: LaneBuffer) -> None:
    """Copy the activations in `pairs` to the (robots * neuron_count,) `values`."""
    pair_count = _count_pairs(neuron_count)
    for pair in range(pair_count):
        low = 2 * pair
        high = min(low + 1, neuron_count - 1)
        for robot in range(robot_count):
            low_value, high_value = unpack_halves(pairs[robot * pair_count + pair])
            values[robot * neuron_count + high] = high_value
            values[robot * neuron_count + low] = low_value  # overwrites the padding of an odd count


@jit_inline
def _evaluate_layer(
    network: NetworkState,
    robot_count: int,
    layer: tuple[int, int, int, int],
    inputs: LaneBuffer,
    activations: LaneBuffer,
) -> int:
    """Compute one layer's packed `activations` from its packed `inputs`. Return the next row of `weights`.

    `layer` is (input count, neuron count, first row of `weights`, right shift of the weighted sum).
    """
    input_count, neuron_count, first_row, shift = layer
    weights = network.weights
    has_clones = network.has_clones[0]
    row = first_row
    input_pair_count = _count_pairs(input_count)
    neuron_pair_count = _count_pairs(neuron_count)
    for robot in range(robot_count):
        row = first_row if has_clones else row
        for neuron_pair in range(neuron_pair_count):
            low_sum = weights[row]
            high_sum = weights[row + 1]
            row += 2
            for input_pair in range(input_pair_count):
                disable_unrolling()
                values = inputs[robot * input_pair_count + input_pair]
                low_sum += dot_halves(weights[row], values)
                high_sum += dot_halves(weights[row + 1], values)
                row += 2
            activations[robot * neuron_pair_count + neuron_pair] = pack_halves(
                low_sum >> shift, high_sum >> shift
            )
    # In a separate loop, the CPU can overlap the long multiplication chains of successive activations.
    for pair in range(robot_count * neuron_pair_count):
        activations[pair] = apply_packed_activation(activations[pair])
    return row


@jit_inline
def _multiply_and_add(q: Lanes, scaled_magnitude: Lanes, constant: int) -> Lanes:
    """Return `constant + (q * magnitude >> 11)` in each half, where `scaled_magnitude` is magnitude << 4."""
    return add_halves(broadcast_halves(constant), multiply_halves(add_halves(q, q), scaled_magnitude))


@jit_inline
def _square_halves(value: Lanes, shift: int) -> Lanes:
    """Return `value * value >> shift` in each half, for an even `shift`."""
    scaled = shift_halves_left(value, broadcast_halves((HALF_BITS - shift) // 2))
    return multiply_halves(scaled, scaled)


@jit_inline
def apply_packed_activation(z: Lanes) -> Lanes:
    """Return `integer_network.apply_activation` of each half of `z`, exactly.

    The factors are scaled up so that every right shift is by 16 bits, which the multiplication includes.
    """
    sign = shift_halves_right(z, broadcast_halves(HALF_BITS - 1))
    magnitude = select_smaller_halves(z ^ sign, broadcast_halves(_SATURATION))
    scaled_magnitude = shift_halves_left(magnitude, broadcast_halves(4))
    q = broadcast_halves(_COEFFICIENTS[0])
    q = _multiply_and_add(q, scaled_magnitude, _COEFFICIENTS[1])
    q = _multiply_and_add(q, scaled_magnitude, _COEFFICIENTS[2])
    q = _multiply_and_add(q, scaled_magnitude, _COEFFICIENTS[3])
    q = _multiply_and_add(q, scaled_magnitude, _COEFFICIENTS[4])
    activation = subtract_halves(broadcast_halves(OUTPUT_ONE), _square_halves(_square_halves(q, 12), 14))
    return subtract_halves(activation ^ sign, sign)
