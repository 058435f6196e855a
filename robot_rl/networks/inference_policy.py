"""One seed's policy, from raw observations to actions in the robot's units."""

import copy
from typing import TypeVar

import torch
from torch import Tensor, nn

from robot_datasets import Spec
from robot_rl.networks.actor import Actor
from robot_rl.networks.conditioning import GoalConditioning
from robot_rl.networks.flow import FlowNetwork, append_state_change
from robot_rl.networks.image_encoders import MultiCameraEncoder
from robot_rl.networks.normalizer import Normalizer, flatten_observations
from robot_rl.networks.residual_actor import ResidualActor

ModuleT = TypeVar("ModuleT", bound=nn.Module)


class InferencePolicy(nn.Module):
    """A CPU snapshot of one seed. Its inputs are one array (batch, ...) per observation of `policy_spec`."""

    def __init__(
        self,
        policy_spec: Spec,
        normalizer: Normalizer,
        actor: Actor | ResidualActor,
        seed_index: int,
        encoders: MultiCameraEncoder | None = None,
        success_classifier: nn.Module | None = None,
        flow: FlowNetwork | None = None,
    ) -> None:
        super().__init__()
        seed_count = len(normalizer.mean)
        self.policy_spec = policy_spec
        self.history_length = encoders.settings.history if encoders else 1
        self.normalizer = extract_seed_module(normalizer, seed_index, seed_count)
        self.actor = extract_seed_module(actor, seed_index, seed_count)
        self.flow = extract_seed_module(flow, seed_index, seed_count) if flow else None
        self.encoders = copy.deepcopy(encoders).cpu().requires_grad_(False) if encoders else None
        self.success_classifier = (
            extract_seed_module(success_classifier, seed_index, seed_count) if success_classifier else None
        )
        self.conditioning: GoalConditioning | None = None
        # Maps (actor, state) to an action, in place of the actor's greedy action. GPI sets it.
        self.action_selector: nn.Module | None = None

    @property
    def state_history(self) -> int:
        """The age of `previous_state`, in steps. 0 if the policy has no such input."""
        return self.flow.settings.history if self.flow and self.normalizer.output_size else 0

    def get_noise_size(self, explores: bool) -> int:
        """The length of `noise`: that of the flow network, followed by any for exploration."""
        flow_noise_size = self.flow.point_size if self.flow else 0
        return flow_noise_size + (len(self.policy_spec.actions) if explores else 0)

    def encode_state(self, *arrays: Tensor) -> Tensor:
        """The networks' input: normalised observations and image features, (1, batch, state)."""
        state_vector = self.normalizer(flatten_observations(self.policy_spec, arrays)[None])
        if not self.encoders:
            return state_vector
        images = [
            array for key, array in zip(self.policy_spec.observations, arrays, strict=True) if key.is_camera
        ]
        features = self.encoders(images)[None]
        if state_vector.shape[2] == 0:
            return features
        return torch.cat([state_vector, features], 2)

    def forward(self, *arrays: Tensor) -> Tensor:
        """Greedy actions, (batch, actions)."""
        return self.compute_outputs(*arrays)[0]

    def compute_outputs(
        self,
        *arrays: Tensor,
        noise: Tensor | None = None,
        goal: Tensor | None = None,
        previous_state: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """The exported graph: the action, then any success probability (batch,), and then any chunk."""
        state = self.encode_state(*arrays)
        success = [self.success_classifier(state)[0].sigmoid()] if self.success_classifier else []
        if not self.flow:
            return self.compute_action(state, noise, goal), *success
        current_state = flatten_observations(self.policy_spec, arrays)
        if previous_state is not None:
            current_state = torch.where(previous_state.isnan(), current_state, previous_state)
        chunk = self.compute_chunk(state, current_state, noise)
        return chunk[:, 0], *success, chunk

    def compute_chunk(self, state: Tensor, previous_state: Tensor, noise: Tensor | None) -> Tensor:
        """Map states (1, batch, state) to chunks (batch, executed, actions) in the robot's units.

        `previous_state`, (batch, size), is raw. `noise` is standard normal, and (batch or 1, size).
        """
        flow = self.flow
        assert flow
        if self.state_history:
            state = append_state_change(state, self.normalizer(previous_state[None]))
        zeros = torch.zeros_like(state[..., :1])
        noise = zeros.expand(-1, -1, flow.point_size) if noise is None else zeros + noise
        point = flow.sample_point(state, noise[..., : flow.point_size])
        distribution = self.actor(torch.cat([state, point], 2))
        explores = noise.shape[2] > flow.point_size
        point = distribution.sample(noise[..., flow.point_size :]) if explores else distribution.greedy()
        return self.normalizer.denormalize_action(flow.restore_chunk(point)[0])

    def compute_action(
        self, state: Tensor, noise: Tensor | None = None, goal: Tensor | None = None
    ) -> Tensor:
        """Map states (1, batch, state) to actions (batch, actions) in the robot's units.

        Standard normal `noise`, (batch, actions), gives stochastic actions. `goal`, (batch, size), is in the
        robot's units.
        """
        normalizer = self.normalizer
        if self.action_selector and noise is None:
            return normalizer.denormalize_action(self.action_selector(self.actor, state)[0])
        if self.conditioning:
            if goal is not None:
                centred_goal = goal - self.conditioning.get_achieved_goal(normalizer.mean)
                goal = centred_goal / self.conditioning.get_achieved_goal(normalizer.scale)
            state = self.conditioning(state, goal)
        distribution = self.actor(state)
        action = distribution.greedy() if noise is None else distribution.sample(noise)
        return normalizer.denormalize_action(action[0])


def extract_seed_module(module: ModuleT, seed_index: int, seed_count: int) -> ModuleT:
    """A frozen CPU copy of `module` that holds only the weights of one seed."""
    seed_module = copy.deepcopy(module).cpu().requires_grad_(False)
    for tensor in seed_module.state_dict(keep_vars=True).values():
        tensor.data = tensor.data.unflatten(0, (seed_count, -1))[seed_index].clone()
    return seed_module
