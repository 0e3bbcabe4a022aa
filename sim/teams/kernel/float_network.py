"""The network of `messor.controllers.float_network`, with the same operations in the same order."""

from typing import NamedTuple

import numpy as np

from messor.controllers import float_network
from messor.controllers.float_network import INPUT_SCALE, FloatNetwork
from messor.controllers.network import OUTPUT_ONE
from messor.core.simd.buffers import IndexBuffer, LaneBuffer, disable_unrolling
from messor.core.simd.elementary import round_to_int
from messor.core.simd.jit import jit_function, jit_inline
from messor.core.simd.vector import to_float
from messor.sim.teams.kernel.state import Signals

_OUTPUT_SCALE = float(OUTPUT_ONE)

_approximate_tanh = jit_inline(float_network.approximate_tanh)


class FloatNetworkState(NamedTuple):
    """The architecture of one robot's network, and the weights and recurrent state of all robots."""

    layer_count: int
    state_size: int
    # See `FloatNetwork.activation_coefficients`.
    gain: np.float32
    scale: np.float32
    offset: np.float32
    sizes: IndexBuffer  # (layers + 1,) the first layer's inputs, then each layer's neurons
    weights: LaneBuffer  # (robots * genes,)
    memory: LaneBuffer  # (robots * state_size,) the first layer's activations from the previous step
    values: LaneBuffer  # (sum of sizes,) the inputs and activations of the robot that is being evaluated


def create_float_network_state(network: FloatNetwork, robot_count: int) -> FloatNetworkState:
    """Allocate the buffers for `robot_count` instances of `network`."""
    layers = network.layers
    sizes = [layers[0].input_count, *(layer.neuron_count for layer in layers)]
    return FloatNetworkState(
        len(layers),
        network.state_size,
        *network.activation_coefficients,
        sizes=IndexBuffer.from_constants(sizes),
        weights=LaneBuffer(robot_count * network.gene_count),
        memory=LaneBuffer(robot_count * network.state_size),
        values=LaneBuffer(sum(sizes) if robot_count else 0),
    )


@jit_function
def evaluate_float_network(
    network: FloatNetworkState, robot_count: int, signals: Signals, outputs: LaneBuffer
) -> None:
    """Compute the (robots * outputs,) `outputs` from the first signals of each robot."""
    values = network.values
    state_size = network.state_size
    signal_count = network.sizes[0] - state_size
    gene = 0
    for robot in range(robot_count):
        for index in range(signal_count):
            values[index] = to_float(signals.values[robot * signals.signal_count + index]) * INPUT_SCALE
        for index in range(state_size):
            values[signal_count + index] = network.memory[robot * state_size + index]
        input_row = 0
        for layer in range(network.layer_count):
            input_count = network.sizes[layer]
            neuron_count = network.sizes[layer + 1]
            neuron_row = input_row + input_count
            for neuron in range(neuron_count):
                total = network.weights[gene] * values[input_row]
                for index in range(1, input_count):
                    disable_unrolling()
                    total += network.weights[gene + index] * values[input_row + index]
                signed_value = _approximate_tanh((total + network.weights[gene + input_count]) * network.gain)
                values[neuron_row + neuron] = signed_value * network.scale + network.offset
                if layer == network.layer_count - 1:
                    outputs[robot * neuron_count + neuron] = round_to_int(signed_value * _OUTPUT_SCALE)
                gene += input_count + 1
            input_row = neuron_row
        for index in range(state_size):
            network.memory[robot * state_size + index] = values[network.sizes[0] + index]
