"""Turns executed or recorded episodes into what an agent would have seen of them."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vtwm.control.experience import Experience
from vtwm.control.policy import Policy
from vtwm.datamodules.samples import Signals
from vtwm.datamodules.windows import sampled_peak
from vtwm.policy.agent import Agent, joined

FRAMES, BATCH = 3000, 64
"""The most frames that a code is fitted to, and episodes that are replayed at once."""


def fit_codes(agent: Agent, episodes: Sequence[Experience]) -> None:
    every = sum(len(each.reward) for each in episodes) // FRAMES + 1
    for name, code in agent.observer.codes.named():
        parts = [each.signals[name][number % every :: every] for number, each in enumerate(episodes)]
        code.fit(torch.from_numpy(np.concatenate(parts)))


@torch.no_grad()
def replayed(agent: Agent, episodes: Sequence[Experience], teacher: Policy | None = None) -> list[Signals]:
    """(T, ...) for each signal, as the guard passes it on and coded. Names with a slash are no signals.

    `/taught` is what a `teacher` would have commanded. The demonstrator that the agent corrects is one.
    """
    if not 0 < len(episodes) <= BATCH:
        batches = (episodes[first : first + BATCH] for first in range(0, len(episodes), BATCH))
        return [each for batch in batches for each in replayed(agent, batch, teacher)]
    guard, world, teacher = agent.guard, agent.observer.world, agent.demonstrator or teacher
    names = {*agent.reads, *world.numeric, *(teacher.reads if teacher else ())} & episodes[0].signals.keys()
    padded = Signals({n: pad_sequence([torch.from_numpy(e.signals[n]) for e in episodes]) for n in names})
    budget, size = torch.tensor([each.budget for each in episodes]).float(), len(episodes)
    watched, theirs, rows = (
        torch.zeros(size, guard.state_size),
        torch.zeros(size, teacher.state_size if teacher else 0),
        [],
    )
    padded.action[0] = 0  # as for a policy that has just been reset
    true = torch.ones(size, 1, dtype=torch.bool)
    for time in range(len(padded.action)):
        if time:
            watched = guard.commanded(watched, padded.action[time], true)
        checked = guard.check(watched, true & (time > 0), dict(padded[time]), budget[:, None])
        watched, step = checked.state, checked.steps + agent.interface.start
        beside = {"/step": step, "/budget": budget}
        if teacher:
            theirs = teacher.observe(theirs, checked.reading)
            beside["/taught"] = teacher.act(theirs, step, budget).clamp(guard.low, guard.high)
        beside["/base"] = beside["/taught"] if agent.demonstrator else agent.base(theirs, step, budget)
        row = agent.observer.coded(checked.reading)
        rows.append(
            {n: row[n].flatten(1) for n in row if n in world.numeric or n in agent.observer.remembered}
            | beside
        )
    stacked = Signals({name: torch.stack([row[name] for row in rows], dim=1) for name in rows[0]})
    if "force" in stacked:
        stacked.setdefault("peak", sampled_peak(stacked.force, world.layout))
    return [stacked[index, : len(each.reward)] | _ending(each) for index, each in enumerate(episodes)]


def _ending(episode: Experience) -> dict[str, Tensor]:
    ended = torch.zeros(len(episode.reward))
    ended[-1] = episode.terminated
    terms = np.broadcast_arrays(episode.reward, episode.cost, episode.strain)
    reward, cost, strain = (torch.tensor(x, dtype=torch.float32) for x in terms)
    return {"/reward": reward, "/cost": cost, "/strain": strain, "/ended": ended}


@torch.no_grad()
def with_features(agent: Agent, episodes: Sequence[Signals]) -> list[Signals]:
    """Replayed episodes, with the `/features` that the world model encodes at each row."""
    observer = agent.observer
    padded = Signals({name: pad_sequence([each[name] for each in episodes]) for name in episodes[0]})
    state, features = torch.zeros(len(episodes), observer.state_size), []
    for time in range(len(padded.action)):
        state = observer.observe(state, row := padded[time])
        context = agent.context(row["/base"], row["/step"], row["/budget"])
        features.append(observer.features(state, context).half())
    stacked = torch.stack(features, dim=1)
    return [
        each | {"/features": stacked[index, : len(each.action)], "/description": observer.described(each)}
        for index, each in enumerate(episodes)
    ]


@torch.no_grad()
def distance(agent: Agent, episodes: Sequence[Experience]) -> float:
    """The mean distance of its commands from the recorded ones, in units of their spread."""
    rows = [each for episode in replayed(agent, episodes) for each in with_features(agent, [episode])]
    features, base = (torch.cat([each[name][:-1] for each in rows]) for name in ("/features", "/base"))
    commands = base + agent.reach * agent.output(joined(agent.observer(features.float())))
    recorded = torch.cat([each.action[1:, agent.interface.command] for each in rows])
    return float(((commands - recorded) / agent.spread).abs().mean())
