"""The `vtwm` command. It imports only the command that runs, which keeps `--help` quick."""

import argparse
import atexit
import gc
import importlib
import io
import logging
import os
import sys
from importlib.metadata import version

from vtwm.errors import InputError

COMMANDS = {
    "collect": "record a task's episodes on a simulator",
    "import": "turn recordings into an episode store",
    "inspect": "print a store's splits, rates and ranges, flag faults, and plot an episode",
    "wm": "fit, validate or test a world model",
    "forecast": "write a world model's forecasts and force bounds for a split",
    "effects": "test a world model's predicted effects of actions on the built-in simulator",
    "sweep": "run a W&B sweep file with no account, and compare its trials",
    "policy": "fit, validate or test a controller",
    "shield": "fit, validate, test or certify a shield, which keeps any controller within its limits",
    "evaluate": "run controllers on the same environments and compare them",
    "recalibrate": "check and renew a world model's calibration under other controllers",
    "certify": "bound a controller's rates of violations and failures",
    "export": "write a policy as ONNX",
    "gelsight": "estimate force from GelSight images",
    "study": "repeat Ma and Peng's study of lifting, with its presets beside the defaults",
    "report": "write one HTML page from runs, sweeps and evaluations",
}


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="vtwm",
        description="Visuotactile world models, force bounds and controllers for robots that touch.",
        epilog="commands:\n" + "\n".join(f"  {name:<13}{text}" for name, text in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"vtwm {version('vtwm')}")
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the commands below")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="see `vtwm COMMAND --help`")
    args = parser.parse_args(argv)
    # PyTorch's threads wait for each other by spinning: 30 times slower when another job has one's core.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "1500")
    if argv is None:
        _own_process()
    module = "import_" if args.command == "import" else args.command
    try:
        importlib.import_module(f"vtwm.cli.{module}").main(args.rest)
    except (InputError, OSError) as error:
        print(f"vtwm {args.command}: error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"vtwm {args.command}: interrupted", file=sys.stderr)
        return 130
    return 0


def _own_process() -> None:
    """Settings that a command may make only where it is the whole program."""
    # Importing Lightning makes very many lasting objects. Searching them for cycles, again and again and
    # once more on leaving, costs two seconds.
    gc.set_threshold(2000, 10, 1000)
    atexit.register(gc.freeze)
    logging.raiseExceptions = False  # on a full disk, W&B's debug log would print a traceback a line
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
