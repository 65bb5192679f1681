"""Chooses a shield's margin: by learn-then-test on executed episodes, or uncertified from recordings."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from vtwm.control.base import Arrays, Controller
from vtwm.control.certificate import Limits
from vtwm.envs.runner import Trace, opened, traces
from vtwm.errors import InputError
from vtwm.experiments import named
from vtwm.experiments.evaluation import Trial
from vtwm.policy import replaying
from vtwm.policy.agent import joined
from vtwm.results import Cell, Results, Table, numeric
from vtwm.shield import episodes
from vtwm.shield.controller import Shielded
from vtwm.shield.projection import heights
from vtwm.shield.shield import FREE, GENTLE, Shield, caution
from vtwm.stats import conformal
from vtwm.stats.risk import upper_bound

MARGINS = (0.03, 0.06, 0.09, 0.12, 0.16, 0.2)
LEEWAYS = (GENTLE, FREE)
FINALISTS = 2
Setting = tuple[float, float]
"""A margin and a leeway."""
HARM = 10
"""The successes that one violation outweighs, in a choice between margins."""
NEAR, ALPHA, UNTRIED = -0.3, 0.1, (0.05, 0.25)
"""From recordings: the excess from which a step counts, the share of episodes that may miss, the range."""
Flags = dict[str, np.ndarray]
"""(episodes,) each: `success`, `violated`, `done` whatever the force, and the share of steps `changed`."""


@dataclass
class Certifying:
    """The episodes that choose a shield's margin and certify it. It learns from none of them.

    Args:
        tuning_episodes: For each margin that is tried, over all controllers.
        episodes: For each controller and each of the four settings that are tested.
        max_violation_rate: The share of episodes with a violation that is to be certified.
        confidence: Of the certificate.
    """

    tuning_episodes: int = 192
    episodes: int = 500
    max_violation_rate: float = Limits.violation
    confidence: float = Limits.confidence

    def __post_init__(self) -> None:
        Limits(self.max_violation_rate, confidence=self.confidence)
        if not all(1 <= count <= 100_000 for count in (self.tuning_episodes, self.episodes)):
            raise InputError("certifying: the numbers of episodes must be from 1 to 100,000")


def with_margin(shield: Shield, margin: float, leeway: float | None = None) -> Shield:
    (shield := copy.deepcopy(shield)).margin.fill_(margin)
    shield.leeway.fill_(shield.leeway if leeway is None else leeway)
    return shield


def _episodes(controller: Controller, trial: Trial) -> Iterator[tuple[Trace, Arrays]]:
    """Each with its part of a shield's history."""
    conditions = trial.conditions()
    with opened(trial.task, trial.simulator) as simulator:
        for first in range(0, len(conditions), simulator.batch_size):
            batch = conditions[first : first + simulator.batch_size]
            for index, trace in enumerate(traces(trial.task, controller, batch, simulator, trial.errors)):
                if not index:
                    history = controller.history() if isinstance(controller, Shielded) else {}
                yield trace, {key: values[index] for key, values in history.items()}


def _flags(trace: Trace, history: Arrays, budget: float) -> dict[str, Any]:
    outcome, measures = trace.outcome(budget), trace.task.measures
    return {
        "success": outcome["success"],
        "violated": outcome["violated"],
        "done": outcome[measures.completed] and not outcome[measures.failed],
        "changed": np.mean(history.get("reason", np.zeros(1)) > 0),
    }


def outcomes(controller: Controller, trial: Trial) -> Flags:
    rows = [_flags(*episode, trial.budget) for episode in _episodes(controller, trial)]
    return {key: np.array([row[key] for row in rows]) for key in rows[0]}


def executed(shield: Shield | None, name: str, trial: Trial, count: int) -> Flags:
    """About `count` episodes of a controller, evenly over the trial's domains."""
    controller = named.controller(trial.task, name, trial.budget)
    trial = replace(trial, episodes=-(-count // len(trial.domains)))
    return outcomes(Shielded(shield, controller, trial.budget) if shield else controller, trial)


def example(shield: Shield, name: str, trial: Trial) -> tuple[Trace, Arrays]:
    """Of the trial's few episodes, a success in which the shield did most, and its history."""
    found = list(
        _episodes(Shielded(shield, named.controller(trial.task, name, trial.budget), trial.budget), trial)
    )
    flags = [_flags(*episode, trial.budget) for episode in found]
    return found[np.argmax([each["success"] + each["changed"] for each in flags])]


def pooled(parts: Sequence[Flags]) -> Flags:
    return {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}


def worth(flags: Flags) -> float:
    return float(flags["success"].mean() - HARM * flags["violated"].mean())


def shares(flags: Flags) -> list[Cell]:
    return [len(flags["success"]), *(float(flags[key].mean()) for key in ("success", "violated", "changed"))]


SHARES = ["episodes", "success", "violations", "steps changed"]


def learn_then_test(
    shield: Shield,
    controllers: Sequence[str],
    trial: Trial,
    plan: Certifying,
    margins: Sequence[float] = MARGINS,
    leeways: Sequence[float] = LEEWAYS,
) -> tuple[dict[str, Any], Results]:
    """The certificate, with the margin and the leeway to use, and its tables.

    Tuning episodes pick each leeway's finalists, and all share the error probability on fresh ones. One
    passes only if it does around every controller, which takes no further share (an intersection-union test).
    """

    def around(setting: Setting, stream: str, count: int) -> dict[str, Flags]:
        own = with_margin(shield, *setting)
        return {name: executed(own, name, replace(trial, stream=stream), count) for name in controllers}

    tried: dict[Setting, Flags] = {}
    finalists: list[Setting] = []
    for leeway in leeways:
        own, count = [], -(-plan.tuning_episodes // len(controllers))
        for setting in ((margin, leeway) for margin in margins):
            own.append(setting)
            tried[setting] = pooled(list(around(setting, "tuning", count).values()))
            if sum(not tried[each]["violated"].any() for each in own) == FINALISTS:
                break  # wider ones would only cost successes
        finalists += sorted(sorted(own, key=lambda each: (worth(tried[each]), each))[-FINALISTS:])
    tested = {setting: around(setting, "calibration", plan.episodes) for setting in finalists}
    delta = (1 - plan.confidence) / len(finalists)
    bounds = {
        setting: {
            x: upper_bound(int(f["violated"].sum()), len(f["violated"]), delta) for x, f in each.items()
        }
        for setting, each in tested.items()
    }
    passed = [each for each in finalists if max(bounds[each].values()) <= plan.max_violation_rate]
    chosen = max(passed or finalists, key=lambda x: (worth(pooled([tried[x], *tested[x].values()])), x))

    source = f"simulator {trial.simulator} ({', '.join(trial.domains)}; {trial.setting()})"
    limits = Limits(plan.max_violation_rate, confidence=plan.confidence)
    certificate = certificate_of(with_margin(shield, *chosen), bounds[chosen], limits, source)
    rows: list[list[Cell]] = [
        [*setting, name, *shares(flags), numeric(f"{bounds[setting][name]:.2%}", bounds[setting][name])]
        for setting, each in tested.items()
        for name, flags in each.items()
    ]
    tuning = [[*setting, *shares(flags)] for setting, flags in tried.items()]
    columns = ["margin", "leeway", "controller", *SHARES, "violation bound"]
    tables = {
        "tuning": Table("On tuning episodes", ["margin", "leeway", *SHARES], tuning),
        "certificate": Table(f"On fresh episodes of {source}", columns, rows),
    }
    metrics = {f"executed/{key}": float(x.mean()) for key, x in pooled(list(tested[chosen].values())).items()}
    return certificate, _results(certificate, tables, metrics)


def certificate_of(
    shield: Shield, bounds: Mapping[str, float], limits: Limits, source: str | None
) -> dict[str, Any]:
    """`bounds` are on the rate of violations around each controller; with none, nothing was executed."""
    sides, certified = shield.sides, bool(bounds) and max(bounds.values()) <= limits.violation
    units = [getattr(sides.layout.signals.get(side.signal), "unit", "N") for side in sides.each]
    kept = ", ".join(f"{side} {unit}".strip() for side, unit in zip(sides.each, units, strict=True))
    if certified:
        verdict = (
            f"Certified at {limits.confidence:.0%} confidence: around {' or '.join(bounds)}, at most "
            f"{limits.violation:.1%} of episodes like those of {source} break a limit. "
            "That says nothing of other controllers, conditions or robots."
        )
    elif bounds:
        verdict = (
            f"Not certified: on {source}, the bound on the rate of violations is {max(bounds.values()):.1%}, "
            f"over {limits.violation:.1%}."
        )
    else:
        verdict = (
            "Not yet certified: it has never acted. Run it under a force limit of your own, "
            "and give those episodes to `vtwm shield certify`."
        )
    margin, leeway = (round(float(x), 6) for x in (shield.margin, shield.leeway))
    facts: dict[str, Any] = {"certified": certified, "margin": margin, "leeway": leeway}
    facts |= {"violation_bounds": dict(bounds), "source": source}
    facts |= {"max_violation_rate": limits.violation, "confidence": limits.confidence}
    purpose = f"The shield is to keep {kept}, with a margin of {margin:.3g} and a leeway of {leeway:g}."
    return facts | {"statement": f"{purpose} {verdict}"}


def _results(certificate: dict[str, Any], tables: dict[str, Table], metrics: dict[str, float]) -> Results:
    metrics |= {f"shield/{name}": float(certificate[name]) for name in ("margin", "certified")}
    return Results(metrics, tables, notes=[certificate["statement"]])


@torch.no_grad()
def misses(shield: Shield, recordings: Sequence[episodes.Seen]) -> np.ndarray:
    """(episodes,): the least margin, from 0, under which no signal near its limit passed its bound."""
    found = []
    for replayed in episodes.replayed(shield, recordings):
        rows = replaying.with_features(shield, [replayed])[0]
        planes = shield.planes(
            joined(shield.observer(rows["/features"][:-1].float())), rows["/measured"][:-1]
        )
        bound = heights(
            planes[:, -1], shield.output_of(shield.command_of(rows.action[1:]), rows["/base"][:-1])
        ).amax(2)
        excess = rows["/excess"][1:]
        counted = (excess > NEAR) & (bound < 0) & (rows["/step"][1:, None] >= shield.sides.first)
        found.append(float(((excess - bound) / caution(planes, 0) * counted).relu().max()))
    return np.array(found)


def from_recordings(
    shield: Shield, held_out: Sequence[episodes.Seen], margin: float | None
) -> tuple[dict[str, Any], Results]:
    """Unless it is given, the margin is the one that covers most episodes that trained nothing."""
    scores = misses(shield, held_out)
    margin = float(np.clip(conformal.margin(scores, ALPHA), *UNTRIED)) if margin is None else margin
    certificate = certificate_of(with_margin(shield, margin), {}, Limits(), None)
    covered = float((scores <= margin).mean()) if len(scores) else np.nan
    title = "Recorded episodes in which the bound held wherever it allowed an action near a limit"
    table = Table(title, ["margin", "episodes", "share"], [[margin, len(scores), covered]])
    return certificate, _results(certificate, {"recorded": table}, {"recorded/covered": covered})
