"""A deployed lift policy in closed loop with faulty signals: quick versions of benchmarks/faults.py."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
import torch

import vtwm
from helpers import ROOT
from vtwm.control.policy import GuardedController, Policy
from vtwm.control.runtime import Runtime
from vtwm.envs.runner import run
from vtwm.envs.sensors import TouchErrors
from vtwm.experiments import named
from vtwm.tasks.lift.conditions import conditions
from vtwm.tasks.lift.metrics import outcome
from vtwm.tasks.lift.reserve import LearnedReserve
from vtwm.tasks.lift.task import Lift

PROBE = vtwm.load("probe").policy
BENCHMARK = runpy.run_path(str(ROOT / "benchmarks" / "faults.py"))
HEALTHY, FAULTY, drive = (BENCHMARK[name] for name in ("HEALTHY", "FAULTY", "drive"))
SCENES = [each for domain in ("id", "physics") for each in conditions(domain, 2, "tuning")]
FREE = {"force": np.zeros(6), "proprio": [0, 0, 0.82, 1, 0, 0, 0, 0.04, -0.04]}


@pytest.mark.parametrize("name", [name for name in HEALTHY if "hold" not in name])
def test_healthy_signals_raise_no_alarm_and_the_lift_succeeds(name):
    result = drive(PROBE, SCENES, replace(HEALTHY[name], idle=min(HEALTHY[name].idle, 47)))
    assert result.success.all() and set(result.status) == {"ok"}


@pytest.mark.parametrize(
    ("name", "statuses"),
    [
        ("negated normals", {"invalid"}),
        ("order across, up, normal", {"no_touch"}),
        ("dead pads with noise", {"no_touch"}),
        ("one dead pad", {"no_touch"}),
        ("force in kgf", {"no_touch"}),
        ("force in mN", {"invalid"}),
        ("force frozen in the grasp", {"frozen", "no_touch"}),
        ("force frozen in the lift", {"frozen"}),
        ("positions in mm", {"invalid"}),
        ("positions frozen in the lift", {"frozen"}),
        ("calls at 50 Hz", {"off_rate"}),
        ("calls at 10 Hz", {"off_rate"}),
    ],
)
def test_a_fault_is_named_and_nothing_is_crushed_or_dropped(name, statuses):
    result = drive(PROBE, SCENES, replace(FAULTY[name], seconds=3.5))
    assert set(result.status) <= statuses and result.peak.max() < 1.25 * 8 and not result.dropped.any()


def test_a_long_hold_keeps_the_object_even_with_the_thinnest_reserve_that_a_saved_run_can_have():
    policy = LearnedReserve().requires_grad_(False)
    policy.network[-1].weight.zero_()
    policy.network[-1].bias.fill_(-1.0)
    result = drive(policy, SCENES, replace(HEALTHY["ideal"], seconds=30))
    assert result.success.all() and set(result.status) == {"ok"}


@pytest.mark.parametrize("budget", [4, 8])
def test_a_reset_while_holding_keeps_the_object(budget):
    result = drive(PROBE, SCENES[:2], FAULTY["a reset while holding"], budget)
    assert not result.dropped.any() and result.peak.max() < budget


class Clench(Policy):
    state_size = 1

    def __init__(self, task):
        super().__init__(task.guard(), [])

    def observe(self, state, reading):
        return state

    def act(self, state, step, budget):
        return torch.tensor([0.0, 0.2]).expand(len(state), 2)


@pytest.mark.parametrize(
    "settings",
    [{}, {"touch": "gel"}, {"stiffness": 3000}, {"rate_hz": 50}, {"touch": "gel", "rate_hz": 10}],
    ids=str,
)
def test_the_servo_bounds_the_force_of_a_policy_that_never_stops_closing(settings):
    policy, strong = Clench(Lift(**settings)), [replace(each, cap=20.0) for each in SCENES]
    assert ("force" in policy.reads) == ("touch" not in settings)
    episodes = run(Lift(**settings | {"touch": "force"}), GuardedController(policy, 6), strong)
    assert all(6 < each.peak.max() < 1.25 * 6 for each in episodes)


def test_with_no_force_to_read_it_still_finds_a_wrong_unit_and_empty_fingers():
    runtime = Runtime(Clench(Lift(touch="gel")))
    assert runtime.step({"proprio": 1000 * np.array(FREE["proprio"])}).status == "invalid"
    assert [runtime.step({"proprio": [0, 0, 0.82, 1, *[0] * 5]}).status for _ in range(25)][::24] == [
        "ok",
        "empty",
    ]


def faults_in_replay(task, episodes):
    """The faults that the guard finds in episodes that ran without it, and its count of their steps."""
    guard, size, found = task.guard(), len(episodes), set()
    state, true = torch.zeros(size, guard.state_size), torch.ones(size, 1, dtype=torch.bool)
    action = torch.zeros(size, 7)
    for step in task.control:
        now = {
            name: torch.tensor(np.stack([e[name][step] for e in episodes]))
            for name in [*guard.reads, "action"]
        }
        checked = guard.check(state, true & (step > task.control.start), now | {"action": action}, 8.0 * true)
        found |= {name for name, flags in checked.faults.items() if flags.any()}
        state = guard.commanded(checked.state, action := now["action"], true)
    return found, checked.steps


@pytest.mark.parametrize(
    ("name", "sensors"), [("script", "ideal"), ("script", "realistic"), ("noisy:feedback", "realistic")]
)
def test_rough_commands_and_motors_at_their_limit_raise_no_alarm(name, sensors):
    scenes = [replace(each, cap=6.0) for each in SCENES] + conditions("broad", 4, "tuning")
    episodes = run(Lift(), named.controller(Lift(), name), scenes, errors=TouchErrors.named(sensors))
    kept = [each for each in episodes if each["contact"][Lift().control.stop].all()]
    assert len(kept) >= 6
    for task in (Lift(), Lift(touch="gel")):
        found, steps = faults_in_replay(task, kept)
        assert not found and steps.min() > 75
        assert faults_in_replay(task, episodes)[0] <= {"empty"}  # rough commands do lose some objects


def test_fingers_that_never_follow_are_not_closed_ever_further():
    runtime = Runtime(PROBE)
    commands = [runtime.step(FREE) for _ in range(100)]
    assert np.cumsum([command.closing for command in commands]).max() < 0.009  # 9 N of a Panda's servo
    assert not any(command.vertical for command in commands)


def test_fingers_that_shut_on_nothing_say_so():
    runtime, shut = Runtime(PROBE), FREE | {"proprio": [0, 0, 0.82, 1, 0, 0, 0, 0, 0]}
    assert [runtime.step(shut).status for _ in range(25)][::24] == ["ok", "empty"]


@pytest.mark.parametrize(
    ("periods", "status"),
    [
        ([0.02], "off_rate"),
        ([0.1], "off_rate"),
        ([50], "off_rate"),
        ([0.01, 0.09], "ok"),
        ([2] + [0.05] * 29, "ok"),
    ],
)
def test_the_rate_is_judged_over_several_calls_on_a_clock_from_1970(periods, status):
    runtime = Runtime(PROBE)
    statuses = [runtime.step(FREE | {"time": 1.8e9 + t}).status for t in np.resize(periods, 40).cumsum()]
    assert statuses[-1] == status and set(statuses) <= {"ok", status}


@pytest.mark.parametrize("budget", [3, 4, 6, 12])
def test_any_budget_is_kept_whether_or_not_it_can_hold_the_object(budget):
    scenes = [each for domain in ("id", "physics", "combined") for each in conditions(domain, 4, "tuning")]
    assert not any(
        outcome(each, budget).violated for each in run(Lift(), GuardedController(PROBE, budget), scenes)
    )
