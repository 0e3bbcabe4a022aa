"""The controller stage, which maps each robot's signals to its outputs with the task's kind of controller.

Every kind has a state, since the kernel is compiled once. Those of the unused kinds are allocated for no
robots.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from messor.controllers.float_network import FloatNetwork
from messor.controllers.integer_network import IntegerNetwork
from messor.controllers.network import Network
from messor.controllers.state_machine import StateMachine
from messor.controllers.state_machine_genes import decode_genomes
from messor.core.backends.cpu import clear_lane, load_lane
from messor.core.errors import InputError
from messor.core.simd.jit import jit_inline
from messor.sim.teams.kernel.float_network import (
    FloatNetworkState,
    create_float_network_state,
    evaluate_float_network,
)
from messor.sim.teams.kernel.network import (
    NetworkState,
    create_network_state,
    evaluate_network,
    load_weights,
    pack_weights,
)
from messor.sim.teams.kernel.outputs import Outputs
from messor.sim.teams.kernel.recurrence import (
    RecurrenceState,
    copy_signals,
    create_recurrence_state,
    store_feedback,
)
from messor.sim.teams.kernel.state import Signals
from messor.sim.teams.kernel.state_machine import (
    StateMachineState,
    create_state_machine_state,
    load_state_machines,
    step_state_machines,
)
from messor.sim.teams.task import TeamTask

# The kinds that the kernel runs, and their indices.
_KINDS = (IntegerNetwork.kind, FloatNetwork.kind, StateMachine.kind)
_INTEGER, _FLOAT, _STATE_MACHINE = range(len(_KINDS))


class ControllerState(NamedTuple):
    """The constants and buffers of every kind of controller."""

    kind_index: int
    robot_count: int
    network: NetworkState
    recurrence: RecurrenceState
    float_network: FloatNetworkState
    state_machine: StateMachineState


class ControllerInputs(NamedTuple):
    """The decoded genomes of a batch's teams. The array that the kind does not use has no columns."""

    weights: NDArray[np.int32]  # (teams, words) see `network.pack_weights`
    float_genes: NDArray[np.float32]  # (teams, robots * genes)


def create_controller_state(task: TeamTask, network: Network, outputs: Outputs) -> ControllerState:
    """Allocate an instance of `network` for each robot of `task`. Raises InputError for a host-only kind."""
    if network.kind not in _KINDS:
        raise InputError(f"The kernel cannot run a {network.description}. Run it on the twin.")
    robot_count = task.team.size

    def select_instances[Kind: Network](placeholder: Kind) -> tuple[Kind, int]:
        """Return `network` for all robots if it has the kind of `placeholder`, else that for no robots."""
        return (network, robot_count) if isinstance(network, type(placeholder)) else (placeholder, 0)

    integer_instances = select_instances(IntegerNetwork(1, 0))
    return ControllerState(
        kind_index=_KINDS.index(network.kind),
        robot_count=robot_count,
        network=create_network_state(*integer_instances),
        recurrence=create_recurrence_state(*integer_instances),
        float_network=create_float_network_state(*select_instances(FloatNetwork(1))),
        state_machine=create_state_machine_state(*select_instances(StateMachine(1))),
    )


def create_controller_inputs(network: Network, teams: NDArray[Any]) -> ControllerInputs:
    """Decode the (teams, robots, genes) genomes `teams`."""
    if isinstance(network, StateMachine):
        teams = decode_genomes(teams, network.states)
    genes = teams.reshape(len(teams), -1)
    no_genes = np.empty((len(teams), 0))
    if isinstance(network, IntegerNetwork):
        return ControllerInputs(pack_weights(network, teams), no_genes.astype(np.float32))
    return ControllerInputs(no_genes.astype(np.int32), np.array(genes, np.float32, order="C"))


@jit_inline
def load_controller(controller: ControllerState, inputs: ControllerInputs, team: int, lane: int) -> None:
    """Copy the weights of `team` into `lane`, and reset the controllers' memory there."""
    robot_count = controller.robot_count
    if controller.kind_index == _INTEGER:
        load_weights(controller.network, inputs.weights[team], lane)
        clear_lane(controller.recurrence.inputs, lane, robot_count * controller.recurrence.stride)
    elif controller.kind_index == _FLOAT:
        load_lane(controller.float_network.weights, lane, inputs.float_genes[team])
        clear_lane(controller.float_network.memory, lane, robot_count * controller.float_network.state_size)
    elif controller.kind_index == _STATE_MACHINE:
        load_state_machines(controller.state_machine, inputs.float_genes[team], robot_count, lane)


@jit_inline
def step_controller(
    controller: ControllerState, robot_count: int, signals: Signals, outputs: Outputs
) -> None:
    """Compute `outputs` from `signals`."""
    if controller.kind_index == _INTEGER:
        _step_integer_network(controller.network, controller.recurrence, robot_count, signals, outputs)
    elif controller.kind_index == _FLOAT:
        evaluate_float_network(controller.float_network, robot_count, signals, outputs.values)
    elif controller.kind_index == _STATE_MACHINE:
        step_state_machines(controller.state_machine, robot_count, signals, outputs)


@jit_inline
def _step_integer_network(
    network: NetworkState, recurrence: RecurrenceState, robot_count: int, signals: Signals, outputs: Outputs
) -> None:
    """Evaluate the integer network, on the signals alone or, if it is recurrent, with its feedback."""
    inputs = signals.values
    input_stride = signals.signal_count
    if recurrence.state_size:
        copy_signals(recurrence, robot_count, signals)
        inputs = recurrence.inputs
        input_stride = recurrence.stride
    evaluate_network(network, robot_count, inputs, input_stride, outputs.values)
    if recurrence.state_size:
        first_layer = network.hidden_activations if network.hidden_count else outputs.values
        store_feedback(recurrence, robot_count, first_layer)
