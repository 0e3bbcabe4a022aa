"""Trains one policy for all robots with PPO (pip install "skrl[jax]"), and films it on virtual Thymios.

python reinforcement_learning.py [STEPS] [RIG]
"""

import sys
from pathlib import Path

import gymnasium
import numpy as np
from skrl.agents.jax.ppo import PPO, PPO_CFG
from skrl.envs.wrappers.jax import wrap_env
from skrl.memories.jax import RandomMemory
from skrl.trainers.jax import SequentialTrainer
from skrl.utils import set_seed
from skrl.utils.model_instantiators.jax import deterministic_model, gaussian_model

import messor

ROLLOUT_STEPS = 25


class RobotEnvs(gymnasium.vector.VectorEnv):
    """Presents each robot of each arena as an environment of its own, with a reward in every step."""

    def __init__(self, experiment, arena_count):
        self.arenas = messor.VectorEnv(experiment, arena_count)
        self.robot_count, input_count = self.arenas.single_observation_space.shape
        self.num_envs = arena_count * self.robot_count
        self.single_observation_space = gymnasium.spaces.Box(0, 1, (input_count,))
        self.single_action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        observations, info = self.arenas.reset(seed=seed, options=options)
        return observations.reshape(self.num_envs, -1), info

    def step(self, actions):
        before = self.arenas.get_poses()
        observations, _, terminated, truncated, info = self.arenas.step(
            actions.reshape(-1, self.robot_count, 2)
        )
        dx, dy, turn = (self.arenas.get_poses() - before).reshape(-1, 3).T
        headings = before[..., 2].ravel()
        # The task's own score arrives only in the last step, so this rewards its terms one by one.
        rewards = (dx * np.cos(headings) + dy * np.sin(headings) - 4 * np.abs(np.sin(turn))) / 10
        if truncated.any():  # all arenas end together, and this step restarts them
            observations = self.arenas.step(np.zeros(self.arenas.action_space.shape))[0]
        flags = (flag.repeat(self.robot_count) for flag in (terminated, truncated))
        return observations.reshape(self.num_envs, -1), rewards, *flags, info


def train_policy(experiment, step_count):
    """Return a function from (..., inputs) observations to the mean actions of a trained policy."""
    set_seed(0)
    env = wrap_env(RobotEnvs(experiment, 64), wrapper="gymnasium", verbose=False)
    spaces = {"observation_space": env.observation_space, "action_space": env.action_space}
    layers = [{"name": "net", "input": "OBSERVATIONS", "layers": [32], "activations": "tanh"}]
    models = {
        "policy": gaussian_model(**spaces, network=layers, output="ACTIONS", initial_log_std=-0.7),
        "value": deterministic_model(**spaces, network=layers, output="ONE"),
    }
    for role, model in models.items():
        model.init_state_dict(role=role)
    config = PPO_CFG(rollouts=ROLLOUT_STEPS, learning_epochs=4, learning_rate=0.02, discount_factor=0.95)
    config.experiment.write_interval = config.experiment.checkpoint_interval = 0
    memory = RandomMemory(memory_size=ROLLOUT_STEPS, num_envs=env.num_envs)
    agent = PPO(models=models, memory=memory, cfg=config, **spaces)
    trainer_config = {"timesteps": step_count, "headless": True, "close_environment_at_exit": False}
    SequentialTrainer(env=env, agents=agent, cfg=trainer_config).train()

    def compute_actions(observations):
        _, outputs = models["policy"].act({"observations": observations.reshape(-1, observations.shape[-1])})
        return np.asarray(outputs["mean_actions"]).reshape(*observations.shape[:-1], 2)

    return compute_actions


experiment = messor.load_experiment(Path(__file__).with_name("exploration.toml"))
policy = train_policy(experiment, int(sys.argv[1]) if sys.argv[1:] else 1500)

arenas = messor.VectorEnv(experiment, 100)
observations, _ = arenas.reset(seed=1)
for _ in range(experiment.steps):
    observations, scores, *_ = arenas.step(policy(observations))
print(f"Speed in simulation: {scores.mean():.1f}")

policy(observations[0, 0])  # JAX compiles for a new shape, which would delay a robot's first command
controller = messor.create_python_controller(experiment, lambda robot_index: policy)
with messor.open_rig(sys.argv[2] if sys.argv[2:] else "virtual", experiment) as robots:
    trial = robots.trial(controller, "filmed_policy")
print(f"Speed on camera: {trial.scores.fitness[0]:.1f}")
