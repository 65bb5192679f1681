"""What an episode costs to collect into a store.

python benchmarks/collection.py
python benchmarks/collection.py --task wipe --no-camera
"""

import argparse
import tempfile
import time

from vtwm.experiments.collection import Recipe, collect
from vtwm.parallel import usable_cores
from vtwm.tasks.registry import load_task


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--simulator", default="builtin")
    parser.add_argument("--task", default="lift")
    parser.add_argument("--episodes", type=int, metavar="N", help="default: as `vtwm collect`")
    parser.add_argument("--no-camera", action="store_true")
    args = parser.parse_args()
    recipe = Recipe(
        args.episodes, simulator=args.simulator, camera=not args.no_camera, task=load_task(args.task)
    )
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter(), time.process_time()
        store = collect(folder, recipe)
        wall, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
        size = sum(path.stat().st_size for path in store.root.rglob("*.h5"))
    count = len(store)
    print(
        f"{count} episodes of {args.task}, {args.simulator} simulator, {usable_cores()} cores; each takes "
        f"{1000 * wall / count:.1f} ms, {1000 * cpu / count:.1f} ms of this process's CPU, "
        f"and {size / 1000 / count:.0f} kB"
    )


if __name__ == "__main__":
    main()
