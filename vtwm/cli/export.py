"""`vtwm export`: a policy as one ONNX file."""

import argparse
import json
import logging
import warnings
from pathlib import Path

from vtwm.errors import InputError
from vtwm.files import write_bytes
from vtwm.folders import require_unused
from vtwm.runs import Run


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="vtwm export", description="Write a policy's control step as ONNX.")
    parser.add_argument("run", type=Path, metavar="RUN", help="a policy's run folder")
    parser.add_argument("--out", type=Path, required=True, metavar="FILE.onnx")
    args = parser.parse_args(argv)
    if args.out.is_dir():
        raise InputError(f"--out names a file, and {args.out} is a folder")
    require_unused(args.out)
    run = Run.open(args.run, "policy")

    # After the quick checks, as these take seconds to import.
    import numpy as np
    import onnx
    import torch

    from vtwm.policy.guard import PERIOD, STATUSES
    from vtwm.policy.runtime import SHAPES

    runtime = run.load()
    shapes = {"state": (runtime.guarded.state_size,), "force": SHAPES["force"], "proprio": SHAPES["proprio"]}
    shapes |= dict.fromkeys(["budget", "age", "period"], ())
    inputs = {name: torch.zeros(shape) for name, shape in shapes.items()}
    if runtime.policy.needs_camera:
        inputs["image"] = torch.zeros(SHAPES["image"], dtype=torch.uint8)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            runtime.guarded.eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["action", "status", "next_state"],
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this computer's paths
    # An input with an initializer is optional.
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(PERIOD, np.float32), "period"))
    model.metadata_props.add(key="statuses", value=json.dumps(STATUSES))
    write_bytes(args.out, model.SerializeToString())
    described = ", ".join(f"{name} {tuple(values.shape)}" for name, values in inputs.items())
    print(f"Wrote {args.out}. Inputs: {described}. Begin with a zero state, then pass next_state back.")
