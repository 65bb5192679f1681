"""The planner against problems with closed forms, and on tiny runs."""

import csv
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import vtwm as package
from helpers import ROOT, refusal, vtwm
from vtwm.control.guard import Guard
from vtwm.control.interface import Interface
from vtwm.control.limits import Limit
from vtwm.control.policy import GuardedController
from vtwm.control.runtime import Runtime
from vtwm.datamodules.samples import Signals
from vtwm.envs.runner import run
from vtwm.episodes.schema import Layout
from vtwm.episodes.signals import Signal
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.planning import loading
from vtwm.planning.costs import TaskCost, UsersCost
from vtwm.planning.learned import LearnedModel
from vtwm.planning.mppi import MPPI
from vtwm.planning.planner import Planner
from vtwm.planning.protocols import Rollout
from vtwm.policy.agent import joined
from vtwm.policy.networks import HORIZON
from vtwm.tasks.registry import load_task

THOROUGH = MPPI(samples=256, horizon=4, iterations=20)


class Integrator:
    """x ← x + action, around a constant prior."""

    reads, state_size = ("x",), 1

    def __init__(self, prior=0.0):
        signals = Signal("x", (1,), "m", "forecast"), Signal("action", (1,), role="action")
        self.guard = Guard(Interface(Layout.of({"x": (1,), "action": (1,)}, (), 10.0, signals), (0,)))
        self.prior, self.units = prior, {"x": torch.tensor([0.05])}

    def observe(self, state, reading):
        return reading["x"]

    def imagine(self, state, step, budget):
        def rollout(offsets):
            actions = (self.prior + offsets).clamp(-1, 1)
            x = state[:, None, None] + actions.cumsum(2)
            return Rollout(actions - self.prior, actions, Signals(x=x))

        return rollout


def planning(cost, limits=lambda budget: [], solver=THOROUGH, margin=0, **model):
    return Planner(Integrator(**model), UsersCost(cost), limits, solver, margin)


def positions(planner, x, steps):
    runtime, path = Runtime(planner), []
    for _ in range(steps):
        path.append(x := x + float(runtime.step({"x": [x]}).action[0]))
    return np.array(path)


def towards(goal):
    return lambda signals, actions: (signals["x"][..., 0] - goal) ** 2


@given(st.floats(-1, 1), st.sampled_from([0.3, 1.0, 4.0]), st.sampled_from([1e-6, 1.0, 1e6]))
def test_it_finds_the_linear_quadratic_regulator_in_any_unit_of_cost(x, effort, unit):
    to_go = 0.0
    for _ in range(THOROUGH.horizon):  # Riccati's recursion
        gain = (1 + to_go) / (1 + to_go + effort)
        to_go = effort * gain
    planner = planning(lambda signals, actions: unit * (signals["x"] ** 2 + effort * actions**2).sum((1, 2)))
    assert positions(planner, x, 1)[0] - x == pytest.approx(-gain * x, abs=0.02)


@pytest.mark.parametrize(("goal", "margin", "rest"), [(3, 0, 0.5), (-3, 0, -0.2), (3, 4, 0.3), (0.3, 0, 0.3)])
def test_it_comes_as_near_its_goal_as_the_limits_allow(goal, margin, rest):
    path = positions(planning(towards(goal), lambda _: [Limit("x", -0.2, 0.5)], margin=margin), 0, 5)
    assert path[-1] == pytest.approx(rest, abs=THOROUGH.noise / THOROUGH.iterations)
    assert -0.21 < path.min() <= path.max() < 0.51


def test_a_limit_outweighs_a_cost_that_most_plans_escape_by_breaking_it():
    def cost(signals, actions):
        return (signals["x"][:, 0, 0] < -0.3).float()

    assert positions(planning(cost, lambda _: [Limit("x", high=-0.6)]), 0, 1)[0] < -0.55


def test_a_limit_holds_from_its_first_observation_on():
    path = positions(planning(towards(0), lambda _: [Limit("x", low=0.5, first=3)]), 0, 4)
    assert path == pytest.approx([0, 0, 0.5, 0.5], abs=0.07)


def test_where_no_plan_keeps_a_limit_it_returns_at_full_speed():
    path = positions(planning(towards(9), lambda _: [Limit("x", high=0.5)]), 4, 2)
    assert path == pytest.approx([3, 2], abs=0.01)


def test_each_robot_of_a_batch_has_its_own_budget_and_the_command_that_it_would_have_alone():
    planner = planning(towards(3), lambda budget: [Limit("x", high=budget)])
    x, budget = torch.tensor([[0.0], [0.1], [0.2]]), torch.tensor([0.3, 0.6, 0.9])
    together = planner.act(x, torch.zeros(3), budget)
    assert (x + together)[:, 0] == pytest.approx(budget, abs=0.05)
    assert planner.act(x[2:], torch.zeros(1), budget[2:]) == pytest.approx(together[2:], abs=1e-5)


def test_where_all_plans_are_as_good_it_follows_the_prior():
    planner = planning(lambda _, actions: np.ones(len(actions)), solver=MPPI(noise=0.1), prior=0.3)
    assert positions(planner, 0, 1) == pytest.approx([0.3], abs=1e-6)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_a_cost_that_is_not_finite_forbids_a_plan(bad):
    def cost(signals, actions):
        return towards(3)(signals, actions).where(signals["x"][..., 0] < 0.5, bad)

    assert 0.4 < positions(planning(cost), 0, 1)[0] < 0.5
    command = Runtime(planning(cost)).step({"x": [9]})
    assert (command.status, command.action) == ("invalid", 0)


def test_the_tasks_reward_of_a_true_forecast_is_that_of_the_episode():
    task = load_task("lift")
    (episode,) = run(task, task.controllers()["reflex"](task.budget), task.conditions("id", 1, "tuning"))
    arrays = episode.arrays | {"action": np.pad(episode.action, ((1, 0), (0, 0)))}
    arrays["slip"], now = 0 * arrays["slip"], task.control.start + 40  # a forecast has no size of a slip
    rows = Signals({name: torch.from_numpy(x)[None] for name, x in arrays.items()})
    ahead = rows[:, None, now + 1 : now + 6]
    rollout = Rollout(None, ahead.action, ahead, past=rows[:, task.control.start : now + 1])
    earned = task.reward(dict(rows.map(np.asarray)), np.array([[2.0]]))[0, now + 1 : now + 6].sum()
    assert TaskCost(task)(rollout, torch.tensor([now]), torch.tensor([2.0])) == pytest.approx(-earned)


@torch.inference_mode()
def test_a_world_models_plans_have_its_networks_forecasts(named_run, named_store):
    world, store = loading.saved_model(named_run), Store(named_store)
    model, episode = loading.planner(world, None, towards(0)).model, store.read(next(iter(store.entries)))
    arrays = episode.arrays | {"action": np.pad(episode.action, ((1, 0), (0, 0)))}
    state = torch.zeros(1, model.state_size)
    for t in range(9):
        state = model.observe(
            state, {n: torch.from_numpy(arrays[n][t : t + 1]) for n in (*model.reads, "action")}
        )
    rollout = model.imagine(state, torch.tensor([8]), torch.ones(1))(
        torch.linspace(-1, 1, 30).view(1, 3, 5, 2)
    )
    (window,) = package.load(named_run).trajectories(store, [episode.name])
    expected = world.network.rollout(window.history[8:9], rollout.actions)
    for name in ("torque", "pad", "depth", "joints", "left_gel_latent"):
        torch.testing.assert_close(rollout.signals[name], expected[name], atol=1e-3, rtol=1e-4)
    assert 0 < rollout.signals["jam"].min() <= rollout.signals["jam"].max() < 1


@torch.inference_mode()
def test_with_no_offsets_a_plan_is_the_actors_and_has_the_learners_values(policy_run):
    networks = loading.saved_model(policy_run).kept
    agent, step, budget = networks.agent, torch.tensor([50.0, 60]), torch.tensor([8.0, 6])
    reading = {"force": torch.eye(2, 6), "proprio": torch.full((2, 9), 0.02), "action": torch.zeros(2, 7)}
    state = agent.observe(torch.zeros(2, agent.state_size), reading)
    imagine = LearnedModel(networks).imagine(state, step, budget)
    shorter, rollout = (imagine(torch.zeros(2, 3, steps, 2)) for steps in (HORIZON - 1, HORIZON))
    torch.testing.assert_close(
        rollout.actions[:, 1, 0, agent.interface.command], agent.act(state, step, budget)
    )
    base = agent.base(state, step, budget)
    start = agent.observer(agent.observer.features(state, agent.context(base, step, budget)))
    last = (HORIZON + 1) * rollout.value - HORIZON * shorter.value  # each is a mean over horizons
    torch.testing.assert_close(last[:, 1], networks.imagined_value(start, base, agent.output(joined(start))))


def test_a_true_description_gives_back_the_targets(policy_run):
    networks = loading.saved_model(policy_run).kept
    observer = networks.agent.observer
    rows = {
        name: torch.linspace(-1, 2, 4 * s.width).view(4, -1) for name, s in observer.world.numeric.items()
    }
    targets = LearnedModel(networks).targets(observer.described(rows))
    torch.testing.assert_close(targets["height"], rows["height"])
    assert not targets.keys() & {"force", "peak", "dropped"}


def test_it_plans_with_the_round_that_a_run_hands_over_or_else_with_its_last(policy_run):
    learner = loading.saved_model(policy_run)
    assert loading.planner(learner, None).model.networks is learner.kept
    learner.gained.fill_(False)
    assert loading.planner(learner, None).model.networks is learner.slow


def test_an_episode_does_not_depend_on_its_batch(policy_run):
    task = load_task("lift")
    planner = loading.planner(loading.saved_model(policy_run), task, samples=4)
    conditions = task.conditions("id", 2, "tuning")
    together, alone = (
        run(task, GuardedController(planner), each)[-1] for each in (conditions, conditions[1:])
    )
    np.testing.assert_allclose(together.action, alone.action, atol=1e-3)


@pytest.mark.parametrize("kind", ["policy_run", "lift_world"])
def test_a_users_cost_steers_a_loaded_planner_behind_the_guard(kind, request):
    folder = request.getfixturevalue(kind)
    reading = {"force": np.zeros(6), "proprio": [0, 0, 0.82, 1, 0, 0, 0, 0.04, -0.04]}
    for sign in (-1, 1):
        planner = package.load(f"plan:{folder}", cost=lambda _, actions, sign=sign: -sign * actions[..., 2])
        assert sign * planner.step(reading).vertical > 0
    command = package.load(f"plan:{folder}").step(reading | {"force": np.full(6, np.nan)})
    assert command.status == "invalid" and not command.action.any()


def test_evaluate_takes_a_planner_of_either_kind_of_run(
    policy_run, lift_world, tmp_path, undrawn, monkeypatch
):
    monkeypatch.setattr(loading, "MPPI", lambda: replace(THOROUGH, samples=2, iterations=1))
    names = [f"plan:{policy_run}", f"plan:{lift_world}"]
    vtwm("evaluate", *names, "--episodes=1", "--domain=id", "--videos=0", "--out", tmp_path / "out")
    with (tmp_path / "out" / "episodes.csv").open() as file:
        assert [row["controller"] for row in csv.DictReader(file)] == names


def test_evaluate_refuses_a_run_of_another_task_or_kind(policy_run, lift_world, tmp_path, capsys):
    def message(folder, *options):
        return refusal(capsys, "evaluate", f"plan:{folder}", *options, "--out", tmp_path / "out")

    assert "does not fit the task insert" in message(policy_run, "--task=insert")
    assert "the task insert" in message(lift_world, "--task=insert")
    assert "is neither" in message(ROOT / "tests/fixtures/run-v2/gelsight")
    assert "is not a run" in message(tmp_path / "absent")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cost": None}, "needs a cost"),
        ({"cost": "torque"}, "must be a function"),
        ({"limits": [Limit("jam", high=0.5)]}, "a limit is on jam"),
        ({"limits": {"torque": 2}}, "list of"),
        ({"margin": -1}, "margin must be"),
        ({"samples": 0}, "samples must be"),
        ({"noise": np.nan}, "noise must be"),
        ({"sample": 8}, "no setting sample"),
    ],
)
def test_bad_settings_are_refused(named_run, settings, cause):
    with pytest.raises(InputError, match=cause):
        package.load(f"plan:{named_run}", **{"cost": towards(0)} | settings)


def test_a_cost_of_the_wrong_shape_is_refused():
    with pytest.raises(InputError, match="a number for each plan"):
        positions(planning(lambda signals, _: signals["x"].sum()), 0, 1)
