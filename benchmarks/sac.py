"""The default learner beside Stable-Baselines3's SAC, both untuned, on a standard Gymnasium environment.

python benchmarks/sac.py Pendulum-v1 --steps 8000 --episodes 20

SAC takes `--steps`, and the learner `--episodes`. Both then play the same fresh episodes without noise.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
from stable_baselines3 import SAC

import vtwm
from vtwm.cli.main import main as command
from vtwm.results import Cell, Table

EPISODES = 20


def mean_return(name: str, act: Callable[[Any], Any], reset: Callable[[], object] = lambda: None) -> float:
    env, total = gymnasium.make(name), 0.0
    for seed in range(EPISODES):
        (observation, _), done = env.reset(seed=seed), False
        reset()
        while not done:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total, done = total + float(reward), terminated or truncated
    return total / EPISODES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("env")
    for option, default in {"--steps": 8000, "--episodes": 20, "--seed": 0}.items():
        parser.add_argument(option, type=int, default=default)
    args = parser.parse_args()
    rows: list[list[Cell]] = []
    sac, seconds = SAC("MlpPolicy", args.env, seed=args.seed), 0.0
    for half in (1, 2):
        began = time.process_time()
        sac.learn(args.steps // 2, reset_num_timesteps=half == 1)
        seconds += time.process_time() - began
        earned = mean_return(args.env, lambda seen: sac.predict(seen, deterministic=True)[0])
        rows.append(["SAC", f"{sac.num_timesteps} steps", earned, seconds])
    with tempfile.TemporaryDirectory() as folder:
        run, began = Path(folder, "run"), time.process_time()
        options = {"env": args.env, "episodes": args.episodes, "seed_everything": args.seed, "run_dir": run}
        command(["policy", "fit", *(f"--{name}={value}" for name, value in options.items())])
        policy, seconds = vtwm.load(run), time.process_time() - began
    earned = mean_return(args.env, lambda seen: policy.step({"observation": seen}).action, policy.reset)
    rows.append(["vtwm", f"{args.episodes} episodes", earned, seconds])
    print(Table(f"{args.env}, {EPISODES} episodes", ["learner", "after", "return", "processor s"], rows))


if __name__ == "__main__":
    main()
