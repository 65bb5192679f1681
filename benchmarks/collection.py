"""What an episode costs to collect into a store.

python benchmarks/collection.py
python benchmarks/collection.py --no-camera
"""

import argparse
import tempfile
import time

from vtwm.experiments.collection import Recipe, collect
from vtwm.parallel import usable_cores
from vtwm.tasks.lift.simulators import SIMULATORS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--simulator", choices=SIMULATORS, default="builtin")
    parser.add_argument("--episodes", type=int, metavar="N", help="default: the study's 456")
    parser.add_argument("--no-camera", action="store_true")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter(), time.process_time()
        store = collect(folder, Recipe(args.episodes, simulator=args.simulator, camera=not args.no_camera))
        wall, cpu = time.perf_counter() - began[0], time.process_time() - began[1]
        size = sum(path.stat().st_size for path in store.root.rglob("*.h5"))
    count = len(store)
    print(
        f"{count} episodes, {args.simulator} simulator, {usable_cores()} cores; each takes "
        f"{1000 * wall / count:.1f} ms, {1000 * cpu / count:.1f} ms of this process's CPU, "
        f"and {size / 1000 / count:.0f} kB"
    )


if __name__ == "__main__":
    main()
