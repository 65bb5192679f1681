"""A default world model on the built-in simulator: its bounds, `trusted`, long forecasts and speed.

python benchmarks/world_model.py runs/wm/latest [--policy runs/policy/latest]

The run is judged on fresh episodes without the camera: some collected as its own were, and others not.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from vtwm.episodes.store import Store, writing
from vtwm.experiments.collection import Recipe, collect
from vtwm.results import Cell, Table
from vtwm.runs import Run
from vtwm.stats import conformal
from vtwm.tasks.lift.task import Lift
from vtwm.world.calibrating import calibrate
from vtwm.world.forecaster import Forecaster

STEPS = (1, 5, 10, 20, 40)
SPLITS, PLANS, CALLS = 200, 256, 300
ALTERED = {"gripper's sign flipped": [1] * 6 + [-1], "actions in metres": [0.05] * 6 + [0.004]}


def altered(store: Store, factors: list[float], out: Path) -> Store:
    """The first hundred episodes, with their recorded actions scaled."""
    with writing(out, {}, store.layout.normals, store.layout.rate_hz, task="lift") as writer:
        for episode in map(store.read, list(store.entries)[:100]):
            writer.add(replace(episode, action=episode.action * factors))
        return writer.finish({})


def trust(forecaster: Forecaster, store: Store) -> list[Cell]:
    found = forecaster.scored(store, list(store.entries))[1]
    facts = ("coverage_trajectory", "missed_while_trusted")
    return [
        len(store),
        found["unfamiliar"],
        *(found[f"{s}_{fact}"] for s in ("force", "peak") for fact in facts),
    ]


def resplit(forecaster: Forecaster, store: Store) -> list[list[Cell]]:
    """Coverage of one half of the episodes, calibrated on the other."""
    model, old = forecaster.model, forecaster.calibration
    new = calibrate(
        model, forecaster.trajectories(store, list(store.entries)), old.alpha, old.stride, old.model
    )
    keys = {name: name + model.views[-1] for name in ("force", "peak")}
    return [
        [
            name,
            1 - new.miss_rate(key),
            conformal.split_coverage(np.array(new.scores[key]), new.miss_rate(key), SPLITS),
        ]
        for name, key in keys.items()
    ]


def long_ratios(forecaster: Forecaster, store: Store) -> list[Cell]:
    """Force error ÷ persistence's at each of `STEPS`, on 50 scripted episodes, whose actions leak nothing."""
    names = [name for name, entry in store.entries.items() if entry.tags["controller"] == "script"][:50]
    errors, far = np.zeros((2, max(STEPS))), max(STEPS)
    for episode in map(store.read, names):
        for start in range(40, len(episode) - far, 10):
            true = episode.force[start + 1 : start + 1 + far]
            forecast = forecaster.after(episode, start, episode.action[start : start + far])
            errors += [np.abs(guess - true).mean(1) for guess in (forecast.force, episode.force[start])]
    return (errors[0] / errors[1])[np.array(STEPS) - 1].tolist()


def call_times(forecaster: Forecaster, store: Store) -> list[list[Cell]]:
    torch.set_num_threads(1)
    episode, stream = store.read(next(iter(store.entries))), forecaster.stream()
    plans = np.random.default_rng(0).uniform(-0.3, 0.3, (PLANS, 5, episode.action.shape[1]))
    reading = {"force": episode.force[60], "proprio": episode.proprio[60]}
    calls: dict[str, Callable[[], object]] = {
        "a stream's observe": lambda: stream.observe(reading, episode.action[59]),
        "its forecast of one plan": lambda: stream.forecast(plans[0]),
        f"its forecast of {PLANS} plans": lambda: stream.forecast(plans),
        "a plain call at step 60, one plan": lambda: forecaster.after(episode, 60, plans[0]),
        f"a plain call at step 60, {PLANS} plans": lambda: forecaster.after(episode, 60, plans),
    }
    rows: list[list[Cell]] = []
    for name, call in calls.items():
        marks = [time.perf_counter()]
        for _ in range(CALLS):
            call()
            marks.append(time.perf_counter())
        rows.append([name, *np.percentile(1000 * np.diff(marks), [50, 99]).tolist()])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Run.open, help="of `make train-wm`, or another on collected episodes")
    parser.add_argument("--policy", default="probe", help="the other controller")
    parser.add_argument("--episodes", type=int, default=600, help="like the run's own")
    args = parser.parse_args()
    forecaster, source = args.run.load(), Store(args.run.settings()["data"]["root"]).source
    own = Recipe(args.episodes, seed=1000, domain="id", camera=False, task=Lift(lowering=source["lowering"]))
    own = replace(own, controllers=tuple(source["controllers"]))
    recipes = {
        "like the calibration's": own,
        args.policy: replace(own, episodes=100, controllers=(args.policy,)),
    }
    recipes |= {
        domain: replace(own, episodes=100, domain=domain) for domain in ("geometry", "physics", "combined")
    }
    with tempfile.TemporaryDirectory() as folder:
        stores = {
            name: collect(Path(folder, str(i)), recipe) for i, (name, recipe) in enumerate(recipes.items())
        }
        usual = next(iter(stores.values()))
        stores |= {name: altered(usual, factors, Path(folder, name)) for name, factors in ALTERED.items()}
        columns = [
            f"{name} {fact}" for name in ("force", "peak") for fact in ("covered", "missed while trusted")
        ]
        tables = [
            Table(
                "Shares of whole episodes",
                ["episodes", "count", "flagged", *columns],
                [[name, *trust(forecaster, store)] for name, store in stores.items()],
            ),
            Table(
                f"Coverage over {SPLITS} random splits",
                ["signal", "nominal", "covered"],
                resplit(forecaster, usual),
            ),
            Table(
                "Force error ÷ persistence's, by steps ahead",
                list(map(str, STEPS)),
                [long_ratios(forecaster, usual)],
            ),
            Table(
                f"Milliseconds on one core, over {CALLS} calls",
                ["call", "median", "99th percentile"],
                call_times(forecaster, usual),
            ),
        ]
    print(*tables, sep="\n\n")


if __name__ == "__main__":
    main()
