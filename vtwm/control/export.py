"""A guarded policy as one ONNX model."""

import json
import logging
import warnings
from typing import Any

import numpy as np
import onnx
import torch
from onnxscript import opset18 as op
from torch import Tensor

from vtwm.control.guard import STATUSES, Guarded
from vtwm.control.policy import Policy

OUTPUTS = ("action", "status", "next_state")
ZERO: Any = 0
TRANSLATIONS: dict[Any, Any] = {torch.ops.prims.signbit.default: lambda x: op.Less(x, op.CastLike(ZERO, x))}
"""Operations that torch cannot export. `copysign` needs this one."""


class OneRobot(Guarded):
    """`Guarded` with no batch axis, and the policy's signals in order."""

    def forward(self, state: Tensor, *inputs: Tensor) -> dict[str, Tensor]:  # type: ignore[override]
        *signals, budget, age, period = (each[None] for each in inputs)
        reading = dict(zip(self.policy.inputs(), signals, strict=True))
        results = super().forward(state[None], reading, budget, age, period)
        named = dict(zip(OUTPUTS, results, strict=True)) | self.report(*results)
        return {name: values[0] for name, values in named.items()}


def as_onnx(policy: Policy) -> onnx.ModelProto:
    """Its inputs are `state`, the policy's signals, `budget`, `age` and `period`."""
    step, interface = OneRobot(policy).eval(), policy.interface
    inputs = {"state": torch.zeros(step.state_size)}
    for signal in policy.inputs().values():
        inputs[signal.name] = torch.zeros(
            signal.shape, dtype=torch.uint8 if signal.is_image else torch.float32
        )
    inputs |= {name: torch.zeros(()) for name in ("budget", "age", "period")}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            step, tuple(inputs.values()), custom_translation_table=TRANSLATIONS, verbose=False
        )
    assert program is not None
    # Torch names inner values after attributes and operations, such as `period` and `view`. An input of the
    # same name would be confused with them.
    graph = program.model.graph
    for inner in [*graph.initializers.values(), *(each for node in graph for each in node.outputs)]:
        inner.name = f"/{inner.name}"
    for outer, name in zip([*graph.inputs, *graph.outputs], [*inputs, *step(*inputs.values())], strict=True):
        outer.name = name
    model = program.model_proto
    for node in model.graph.node:
        del node.metadata_props[:]  # stack traces, with this computer's paths
    # An input with an initializer is optional.
    defaults = {"period": policy.guard.period}
    defaults |= {} if interface.budget else {"budget": 1.0}
    defaults |= {} if interface.layout.rate_hz else {"age": 0.0}
    for name, value in defaults.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.array(value, np.float32), name))
    for key, known in (("statuses", STATUSES), ("rate_hz", interface.layout.rate_hz)):
        model.metadata_props.add(key=key, value=json.dumps(known))
    return model
