"""The study's controllers against its description: layers, losses and rules, with nothing trained."""

import math
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from vtwm.datamodules.control import Start
from vtwm.datamodules.samples import Signals
from vtwm.episodes.schema import Layout
from vtwm.policy.paper.actor_critic import ActorCritic
from vtwm.policy.paper.assisted import AssistedFeedback
from vtwm.policy.paper.history import as_action
from vtwm.policy.paper.offline import IQL
from vtwm.world.module import WorldModel

SHAPES = {"force": [6], "proprio": [9], "action": [7], "peak": [2], "height": [1], "reward": [1]}
LAYOUT = Layout.of(SHAPES, (0, 3), 20, task="lift").to_json()


def actor_critic(**settings):
    torch.manual_seed(0)
    world = {"layout": LAYOUT, "network": "paper", "margins": {"peak": 3.0}, "digest": ""}
    return ActorCritic(LAYOUT, world, **settings)


def layers(network):
    leaves = [each for each in network.modules() if not list(each.children()) and not list(each.buffers())]
    leaves = [each for each in leaves if not isinstance(each, nn.ModuleList)]  # a guard's, with no cameras
    return [(m.in_features, m.out_features) if isinstance(m, nn.Linear) else type(m).__name__ for m in leaves]


def elu_head(inputs, width, outputs):
    return [(inputs, width), "ELU", (width, width), "ELU", (width, outputs)]


def constant(head, *values):
    nn.init.zeros_(head[-1].weight)
    head[-1].bias.data = torch.tensor(values, dtype=torch.float32)


def batch(*starts, command=(0.0, 0.0)):
    """One transition from each of `starts`, which ends 5 cm up with one finger at 12 N."""
    size = len(starts)
    force, proprio, action = (torch.randn(size, 3, width) for width in (6, 9, 7))
    peak, height = torch.tensor([12.0, 3]).expand(size, 2, 2), torch.full((size, 2, 1), 0.05)
    outcome = Signals(force=force[:, 1:], proprio=proprio[:, 1:], peak=peak, height=height)
    actions, ones = as_action(torch.tensor(command)).expand(size, 1, 7), torch.ones(size)
    history = Signals(force=force, proprio=proprio, action=action)
    return Start(
        history,
        actions,
        outcome,
        torch.ones(size, 2),
        ones,
        torch.tensor(starts),
        ones,
        state=torch.rand(size, 128),
    )


def test_the_actor_critics_layers():
    module = actor_critic()
    assert layers(module.policy.actor) == elu_head(128, 128, 2)
    assert layers(module.critic) == elu_head(128, 128, 1)
    assert sum(weights.numel() for weights in module.policy.actor.parameters()) == 33_282


@pytest.mark.parametrize(("start", "bootstrap"), [(128, 4), (130, 0)])
@pytest.mark.parametrize(
    ("settings", "reward"),
    [({}, 0.5 - 1 / 128), ({"reward": "native"}, 0.7 - 1 / 128), ({"margin": True}, 0.5 - 1 / 8)],
)
def test_imagined_losses_have_their_closed_form_in_a_constant_world(settings, reward, start, bootstrap):
    module = actor_critic(**settings)
    network = module.policy.network
    constant(network.physical, *[0] * 6, 0.05, 0, 0, 0, 2, 9, 1)  # height 5 cm, peaks 9 N and 1 N
    network.statistics.reward.mean.fill_(0.3)
    network.statistics.reward.std.fill_(0.2)
    constant(module.policy.actor.layers, 0, 0)  # the middle of a range from 0 to 1
    constant(module.clone.layers, 20, 0)
    constant(module.critic, 1)
    constant(module.slow_critic, 4)
    reward -= 0.005 * 0.5**2
    returns = [reward * (1 - 0.95**left) / 0.05 + 0.95**left * bootstrap for left in (5, 4, 3, 2, 1)]
    expected = {
        "return": -returns[0],
        "clone_distance": 2 * 0.5**2 / 2,
        "critic": sum((each - 1) ** 2 for each in returns) / 5,
    }
    assert {name: x.item() for name, x in module.losses(batch(start)).items()} == pytest.approx(expected)


def test_the_critic_reads_the_five_states_that_an_action_leaves_and_the_actor_learns_through_the_sixth():
    module, start, seen = actor_critic(), batch(60), []
    constant(module.policy.network.physical, *[0] * 13)
    constant(module.policy.actor.layers, 0, 0)
    module.policy.actor.commands.low.fill_(-1)  # every command is 0, so only the bootstrap has a slope
    module.critic.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    losses = module.losses(start)
    torch.testing.assert_close(seen[0], module.policy.network.latents(start.state, torch.zeros(1, 4, 7)))
    bias = module.policy.actor.layers[-1].bias
    assert torch.autograd.grad(losses["return"], bias)[0].all()
    assert torch.autograd.grad(losses["critic"], bias, allow_unused=True) == (None,)


def test_iqls_layers():
    module = IQL(LAYOUT)
    encoder = [
        *["Conv2d", "ReLU"] * 3,
        "Conv2d",
        "Flatten",
        (18, 64),
        "ELU",
        (64, 64),
        (27, 64),
        "ELU",
        (64, 32),
    ]
    encoder += [(352, 256), "LayerNorm", "ELU", (256, 128), "LayerNorm", "ELU"]
    assert layers(module.policy) == encoder + elu_head(128, 128, 2)
    assert layers(module.q) == encoder + 2 * elu_head(130, 256, 1)
    assert layers(module.value) == encoder + elu_head(128, 256, 1)
    assert module.log_std.tolist() == [0, 0]


@pytest.mark.parametrize(
    ("value", "expectile", "weight"), [(1.5, 0.7, math.e**1.5), (3, 0.3, math.e**-3), (0, 0.7, 100)]
)
def test_iqls_losses_have_their_closed_form_for_constant_networks(value, expectile, weight):
    module = IQL(LAYOUT)
    for head, output in zip(
        [*module.q.heads, *module.slow_q.heads, *module.value.heads], [1, -1, 5, 2, value], strict=True
    ):
        constant(head, output)
    constant(module.policy.actor.layers, 0, 0)
    module.policy.actor.commands.low.copy_(
        torch.tensor([-0.6, 0.2])
    )  # up to 1, so the command is (1, 0) scaled
    module.log_std.data = torch.tensor([3.0, -7])  # held at 2 and −5
    reward = 0.5 - 0.5**2 / 2 - 0.005 * (1 + 0.6**2) / 2
    targets = [reward + 0.95 * value, reward]  # nothing follows action 134
    expected = {
        "q": sum((q - target) ** 2 for q in (1, -1) for target in targets) / 2,
        "value": expectile * (2 - value) ** 2,
        "actor": weight * (0.5 * math.exp(-4) + 2 - 5 + math.log(2 * math.pi)),
    }
    losses = module.losses(batch(133, 134, command=(1.0, 0.6)))
    assert {name: x.item() for name, x in losses.items()} == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    ("build", "rates"), [(actor_critic, [2e-4, 3e-4]), (lambda: IQL(LAYOUT), [3e-4] * 3)]
)
def test_each_network_is_clipped_by_itself(build, rates):
    module = build()
    optimizer = module.configure_optimizers()
    assert [group["lr"] for group in optimizer.param_groups] == rates
    first, *others = (group["params"][0] for group in optimizer.param_groups)
    first.grad = torch.full_like(first, first.numel() ** -0.5)
    for weights in others:
        weights.grad = torch.ones_like(weights)
    module.configure_gradient_clipping(optimizer, 10.0)
    norms = [weights.grad.norm().item() for weights in (first, *others)]
    assert norms == pytest.approx([1, *[10] * len(others)], rel=1e-3)


def assisted(step, normals, risen=0.0, guard=False, height=lambda u: 0, peak=lambda u: 5, decoded=None):
    """The command at `step`, in a world whose five `height`s and `peak`s follow from a held command `u`."""
    world = WorldModel(LAYOUT, "paper")
    force = torch.tensor([[normals[0], 0, 0, normals[1], 0, 0]], dtype=torch.float32)

    def unroll(latent, history, actions):
        held, zeros = SimpleNamespace(vertical=actions[..., 2:3], rate=actions[..., 6:]), actions[..., :1]
        return Signals(height=zeros + height(held), peak=(zeros + peak(held)).expand(-1, -1, 2))

    world.network.unroll = unroll
    world.network.decode = lambda _: SimpleNamespace(force=force if decoded is None else 0 * force + decoded)
    policy = AssistedFeedback(world, guard, 8.0)
    state = torch.zeros(1, policy.state_size)
    for t in range(step + 1):  # no touch until the last reading
        proprio = torch.full((1, 9), 0.8 + 0.01 * max(44 - t, 0) + risen * (t == step))
        state = policy.observe(
            state, {"force": force * (t == step), "proprio": proprio, "action": torch.zeros(1, 7)}
        )
    return policy.act(state, torch.tensor([float(step)]), torch.tensor([8.0]))[0].tolist()


def rising(u):
    return 0.05 + 0.01 * u.vertical


def rising_last(u):
    return 0.05 + 0.01 * u.vertical * torch.tensor([-1.0, -1, -1, -1, 1])[:, None]


CASES = {
    "the ramp waits for 18 steps": ({"step": 61, "normals": (4, 4)}, [0, 0.12]),
    "the ramp ran on without contact": ({"step": 86, "normals": (5, 5), "risen": 0.06}, [0.12, 0]),
    "the ramp ends at 0.14 m": ({"step": 130, "normals": (5, 5), "risen": 0.13}, [0.12, 0]),
    "no rise without contact": ({"step": 86, "normals": (5.8, 0.2), "height": rising}, [0, 0.24]),
    "the hand may still sink": ({"step": 86, "normals": (0, 0), "risen": 0.08}, [-0.12, 0.35]),
    "no vertical offset while grasping": ({"step": 61, "normals": (5, 5), "height": rising}, [0, 0]),
    "the last height counts": (
        {"step": 86, "normals": (5, 5), "risen": 0.07, "height": rising_last},
        [0.06, 0],
    ),
    "candidates keep to the limits": (
        {"step": 130, "normals": (1, 1), "height": lambda u: rising(u) + 0.01 * u.rate},
        [0.6, 0.35],
    ),
    "a peak lower by 0.01 N pays for an offset": (
        {"step": 50, "normals": (5, 5), "peak": lambda u: 5 + 0.1 * u.rate},
        [0, -0.1],
    ),
    "one lower by 0.006 N does not": (
        {"step": 50, "normals": (5, 5), "peak": lambda u: 5 + 0.06 * u.rate},
        [0, 0],
    ),
    "with none in budget after the shift, the base": (
        {"step": 50, "normals": (5, 5), "peak": lambda u: 5 + u.rate, "decoded": 1.0},
        [0, 0],
    ),
    "unguarded, it rises at 7.3 N": ({"step": 86, "normals": (7.3, 2.7)}, [0.6, 0]),
    "the guard opens and stops rising": (
        {"step": 86, "normals": (7.3, 2.7), "guard": True, "height": rising},
        [0, -0.25],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_assisted_feedback(case):
    situation, command = CASES[case]
    assert assisted(**situation) == pytest.approx(command, abs=1e-4)
