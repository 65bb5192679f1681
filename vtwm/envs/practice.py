"""Where a learner's episodes come from: a task, any Gymnasium environment, or a store."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, Protocol

import gymnasium
import numpy as np
from gymnasium import spaces

from vtwm.control.base import Arrays, Controller, Observation
from vtwm.control.experience import Experience
from vtwm.control.interface import Interface
from vtwm.envs.runner import traces
from vtwm.envs.sensors import TouchErrors
from vtwm.episodes.schema import Episode, Layout
from vtwm.episodes.signals import STANDARD, Signal
from vtwm.episodes.store import Store
from vtwm.errors import InputError
from vtwm.tasks.base import Task
from vtwm.tasks.conditions import episode_seeds

Maker = Callable[[Any], Controller]
"""Makes a controller for a budget in N: one for all episodes, or an array with one for each."""
BUDGETS = 0.65, 1.4
"""The range of a training episode's budget, as a share of the task's."""
LONGEST = 1000
"""Steps in an episode of an environment that sets no limit."""


class Practice(Protocol):
    interface: Interface
    name: str

    def execute(self, make: Maker, stream: str, numbers: range, varied: bool = False) -> list[Experience]:
        """The episodes of a stream with these `numbers`. `varied` ones have other budgets too."""


def experience_of(task: Task, true: Arrays, sensed: Arrays, budget: float) -> Experience:
    """The controller's part of a whole episode. What the closing steps cost goes to its last reward."""
    whole = {name: x[None] for name, x in true.items()}, np.full((1, 1), budget)
    rows = slice(task.control.start, task.control.stop + 1)
    reward, cost = np.vstack([task.reward(*whole), task.cost(*whole)])
    closing = np.minimum(reward[rows.stop :], 0).sum()
    reward[rows.stop - 1] += closing
    cost[rows.stop - 1] -= closing
    return Experience({name: x[rows] for name, x in (true | sensed).items()}, reward[rows], cost[rows], budget)


class TaskPractice:
    def __init__(self, task: Task, sensors: str, seed: int, camera: bool) -> None:
        self.task, self.errors, self.seed, self.camera = task, TouchErrors.named(sensors), seed, camera
        self.budget = task.budget
        self.interface, self.name = (
            task.interface,
            f"{task.name} on the built-in simulator, with {sensors} sensors",
        )

    def execute(self, make: Maker, stream: str, numbers: range, varied: bool = False) -> list[Experience]:
        task, found = self.task, []
        domains = task.training_domains if stream != "test" else task.test_domains
        with closing(task.simulator()) as simulator:
            for first in range(0, len(numbers), simulator.batch_size):
                chosen = [
                    self._condition(domains, stream, n) for n in numbers[first : first + simulator.batch_size]
                ]
                budgets = np.array([self._budget(each.seed) if varied else self.budget for each in chosen])
                controller = make(budgets if varied else self.budget)
                executed = traces(
                    task, controller, chosen, simulator, self.errors, self.camera and stream == "train"
                )
                for trace, budget in zip(executed, budgets.tolist(), strict=True):
                    found.append(
                        experience_of(task, trace.signals, trace.sensed if stream == "train" else {}, budget)
                    )
                    found[-1].outcome = trace.outcome(budget)
        return found

    def _condition(self, domains: Sequence[str], stream: str, number: int) -> Any:
        domain = domains[number % len(domains)]
        return self.task.condition(
            domain, episode_seeds(self.task.place(domain), number + 1, stream, self.seed)[-1]
        )

    def _budget(self, seed: int) -> float:
        """The task's own in three episodes of four."""
        rng = np.random.default_rng([seed, 4])
        return self.budget * (np.exp(rng.uniform(*np.log(BUDGETS))) if rng.random() < 1 / 4 else 1)


class GymPractice:
    def __init__(self, name: str, seed: int) -> None:
        self.name, self.seed = name, seed
        with closing(self._made(1)) as env:
            seen, acted = env.single_observation_space, env.single_action_space
        if not isinstance(acted, spaces.Box) or not acted.is_bounded() or len(acted.shape) != 1:
            raise InputError(f"{name} must take a bounded vector of continuous actions, not {acted}")
        self.plain = not isinstance(seen, spaces.Dict)
        parts = seen.spaces if isinstance(seen, spaces.Dict) else {"observation": seen}
        signals = [
            Signal("action", acted.shape, role="action"),
            *(self._signal(*part) for part in parts.items()),
        ]
        self.kind, limit = acted.dtype, gymnasium.spec(name.rpartition(":")[2]).max_episode_steps
        self.interface = Interface(
            Layout.of({signal.name: signal.shape for signal in signals}, declared=signals),
            tuple(range(acted.shape[0])),
            steps=limit or LONGEST,
            low=tuple(acted.low.tolist()),
            high=tuple(acted.high.tolist()),
        )

    def _made(self, count: int) -> gymnasium.vector.VectorEnv:
        try:
            return gymnasium.make_vec(self.name, count, "sync")
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(f"the environment {self.name} cannot be made: {error}") from None

    def _signal(self, name: str, space: spaces.Space) -> Signal:
        if not isinstance(space, spaces.Box) or not space.shape or name == "action":
            raise InputError(f"{self.name} must observe arrays, none named action, but its {name} is {space}")
        if space.dtype == np.uint8 and space.shape[2:] == (3,):
            return Signal(name, space.shape, kind="camera")
        return Signal(
            name, space.shape, role="forecast" if name == "force" or name not in STANDARD else "input"
        )

    def _named(self, observation: Any) -> Arrays:
        signals = self.interface.layout.signals
        named = {"observation": observation} if self.plain else observation
        return {
            name: np.array(x, np.uint8 if signals[name].is_image else np.float32) for name, x in named.items()
        }

    def execute(self, make: Maker, stream: str, numbers: range, varied: bool = False) -> list[Experience]:
        batches = (numbers[first : first + 64] for first in range(0, len(numbers), 64))
        return [each for batch in batches for each in self._batch(make(None), stream, batch)]

    def _batch(self, controller: Controller, stream: str, numbers: range) -> list[Experience]:
        interface, size = self.interface, len(numbers)
        action = np.zeros((size, len(interface.command)), np.float32)
        lengths, ended = np.zeros(size, int), np.zeros(size, bool)
        with closing(self._made(size)) as env:
            seen = self._named(
                env.reset(seed=list(episode_seeds(0, numbers.stop, stream, self.seed)[numbers.start :]))[0]
            )  # type: ignore[arg-type]
            rows, rewards = [seen | {"action": action}], [np.zeros(size)]
            controller.reset(size)
            while not lengths.all():
                command = controller.step(Observation(action, len(rows) - 1, **seen))
                action = np.clip(command, interface.low, interface.high).astype(np.float32)
                observation, reward, terminated, truncated, _ = env.step(action.astype(self.kind))
                rows.append((seen := self._named(observation)) | {"action": action})
                rewards.append(reward)
                now = (lengths == 0) & (terminated | truncated | (len(rows) > (interface.steps or LONGEST)))
                lengths[now], ended[now] = len(rows), terminated[now]
        stacked = {name: np.stack([row[name] for row in rows], axis=1) for name in rows[0]}
        earned = np.stack(rewards, axis=1).astype(np.float32)
        if not all(np.isfinite(values).all() for values in (earned, *stacked.values())):
            raise InputError(f"{self.name} gave an observation or a reward that is not finite")
        return [
            Experience(
                {name: x[i, :n] for name, x in stacked.items()}, earned[i, :n], np.zeros(n), terminated=bool(ended[i])
            )
            for i, n in enumerate(lengths)
        ]


def recorded(episode: Episode, task: Task | None) -> Experience:
    """A stored episode, with a `task`'s reward or else its own `reward` signal."""
    signals = episode.arrays | {"action": np.pad(episode.action, ((1, 0), (0, 0)))}
    if task is None:
        return Experience(signals, episode.reward[:, 0], np.zeros(len(episode)), terminated=bool(episode.tags.get("terminated")))
    numbers: Mapping[str, np.ndarray] = {name: x for name, x in signals.items() if x.dtype != np.uint8}
    return experience_of(task, dict(numbers), signals, task.budget)


def recorded_interface(store: Store, names: Sequence[str]) -> Interface:
    """Of a robot that is known only from its recordings. Its commands stay within their recorded range."""
    for name in ("action", "reward"):
        if name not in store.layout.signals:
            raise InputError(
                f"{store.root} has no signal {name}, which learning a policy needs; add it to the map"
            )
    actions = [store.read(name, ["action"]).action for name in names]
    low, high = np.concatenate(actions).min(axis=0), np.concatenate(actions).max(axis=0)
    columns = tuple(range(len(low)))
    return Interface(store.layout, columns, low=tuple(low.tolist()), high=tuple(high.tolist()))
