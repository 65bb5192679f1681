"""`vtwm gelsight`: make data for a force estimator, train it and use it."""

import argparse
import importlib

COMMANDS = {
    "synthetic": ("data", "generate synthetic presses"),
    "download": ("data", "fetch and convert the Sparsh data set"),
    "import": ("data", "turn your recordings into an episode store"),
    "fit": ("training", "train, calibrate and test a force estimator"),
    "validate": ("training", "print a run's validation error"),
    "test": ("training", "print a run's test results"),
    "recalibrate": ("training", "adapt a run to a new sensor with a few labelled presses"),
    "predict": ("use", "turn images or a video into newtons with bounds"),
    "errors": ("use", "export held-out errors for `vtwm evaluate --sensor-errors`"),
}
"""Each command's module, after `gelsight_`, and its help."""


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="vtwm gelsight",
        description="Estimate force from GelSight images.",
        epilog="commands:\n" + "\n".join(f"  {name:<13}{text}" for name, (_, text) in COMMANDS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("command", choices=COMMANDS, metavar="COMMAND", help="one of the commands below")
    parser.add_argument("rest", nargs=argparse.REMAINDER, metavar="...", help="see `COMMAND --help`")
    args = parser.parse_args(argv)
    module, text = COMMANDS[args.command]
    own = argparse.ArgumentParser(prog=f"vtwm gelsight {args.command}", description=text)
    importlib.import_module(f"vtwm.cli.gelsight_{module}").COMMANDS[args.command](own, args.rest)
