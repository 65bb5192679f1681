"""`vtwm export`: a policy as one ONNX file."""

import argparse
from pathlib import Path

from vtwm.errors import InputError
from vtwm.experiments.deploying import load
from vtwm.files import write_bytes
from vtwm.folders import require_unused


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vtwm export", description="Write a policy's control step as ONNX.")
    parser.add_argument(
        "policy", metavar="POLICY", help="a policy's or shield's run folder, or a controller such as probe"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    named = parser.add_argument_group("for a controller; a run keeps its own")
    named.add_argument("--task", help="lift (the default), insert, wipe or module:Class")
    named.add_argument("--touch", help="force (the default), taxels or gel")
    named.add_argument("--rate", type=float, metavar="HZ", help="of control")
    named.add_argument("--stiffness", type=float, metavar="N/M", help="of the lift's finger servos")
    args = parser.parse_args(argv)
    if args.out.is_dir():
        raise InputError(f"--out names a file, and {args.out} is a folder")
    require_unused(args.out)
    settings = {"task": args.task, "touch": args.touch, "rate_hz": args.rate, "stiffness": args.stiffness}
    runtime = load(args.policy, kinds=("shield", "policy"), **settings)

    from vtwm.control.export import as_onnx  # after the quick checks, as it takes seconds

    model = as_onnx(runtime.policy)
    write_bytes(args.out, model.SerializeToString())
    shapes = {
        x.name: tuple(axis.dim_value for axis in x.type.tensor_type.shape.dim) for x in model.graph.input
    }
    described = ", ".join(f"{name} {shape}" for name, shape in shapes.items())
    print(f"Wrote {args.out}. Inputs: {described}. Begin with a zero state, then pass next_state back.")
