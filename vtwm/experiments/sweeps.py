"""W&B sweep files, read and expanded without W&B."""

import itertools
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vtwm.errors import InputError
from vtwm.files import read_yaml
from vtwm.runs.folder import LOADERS

MAX_TRIALS = 10_000
SEED = "seed_everything"
KEYS = (
    "name",
    "description",
    "project",
    "entity",
    "method",
    "metric",
    "program",
    "command",
    "parameters",
    "run_cap",
    "early_terminate",
)
PARAMETER_KEYS = ("value", "values", "probabilities", "distribution", "min", "max", "mu", "sigma", "q")

TrialOptions = dict[str, Any]
"""Option names and their values."""


@dataclass(frozen=True)
class Sweep:
    name: str
    method: str
    command: list[str]
    """The words after `vtwm`, without the trial's own."""
    parameters: dict[str, dict[str, Any]]
    metric: str | None
    maximise: bool
    run_cap: int | None

    @classmethod
    def read(cls, path: Path) -> "Sweep":
        spec = read_yaml(path)
        if unknown := [key for key in spec if key not in KEYS]:
            raise InputError(f"{path}: unknown key {unknown[0]!r}; a sweep has {', '.join(KEYS)}")
        method = str(spec.get("method")).lower()
        if method not in ("grid", "random"):
            raise InputError(
                f"{path}: method must be grid or random, not {method}; `bayes` needs `wandb sweep`"
            )
        # Only vtwm's own commands are run, in this process: a sweep file cannot start another program.
        command = spec.get("command") or []
        words = command.split() if isinstance(command, str) else [str(word) for word in command]
        words = [str(spec.get("program")) if word == "${program}" else word for word in words]
        programs = [Path(word).name for word in words]
        words = words[programs.index("vtwm") + 1 :] if "vtwm" in programs else []
        if words[1:2] != ["fit"] or words[0] not in LOADERS:
            raise InputError(f"{path}: command must be a vtwm fit, as in [vtwm, wm, fit, '${{args}}']")
        parameters, metric, cap = spec.get("parameters"), spec.get("metric") or {}, spec.get("run_cap")
        if not isinstance(metric, dict) or not isinstance(cap, int | None):
            raise InputError(
                f"{path}: metric must have a name and a goal, and run_cap must be a whole number"
            )
        if not parameters or not isinstance(parameters, dict):
            raise InputError(f"{path} has no parameters")
        goal = str(metric.get("goal", "minimize")).lower()
        if goal not in ("minimize", "maximize"):
            raise InputError(f"{path}: the metric's goal must be minimize or maximize, not {goal}")
        return cls(
            name=str(spec.get("name") or path.stem),
            method=method,
            command=[word for word in words if not word.startswith("${args")],
            parameters=_dotted(parameters, path),
            metric=metric.get("name"),
            maximise=goal == "maximize",
            run_cap=cap,
        )

    def trials(self, count: int | None = None, seed: int = 0) -> list[TrialOptions]:
        """The first `count` trials. A random sweep with a larger count begins with the same ones."""
        count = self.run_cap if count is None else count
        if self.method == "grid":
            axes = [_values(name, parameter) for name, parameter in self.parameters.items()]
            count = min(math.prod(map(len, axes)), MAX_TRIALS + 1 if count is None else count)
        elif count is None:
            raise InputError("a random sweep needs run_cap in its file, or --count")
        if not 1 <= count <= MAX_TRIALS:
            raise InputError(f"a sweep must have from 1 to {MAX_TRIALS:,} trials")
        if self.method == "grid":
            return [
                dict(zip(self.parameters, point, strict=True))
                for point in itertools.islice(itertools.product(*axes), count)
            ]
        rng = np.random.default_rng(seed)
        return [
            {name: _draw(name, parameter, rng) for name, parameter in self.parameters.items()}
            for _ in range(count)
        ]


def _dotted(parameters: dict[str, Any], path: Path, prefix: str = "") -> dict[str, dict[str, Any]]:
    """Checked parameters under dotted names, whether the file nests them or not."""
    found: dict[str, dict[str, Any]] = {}
    for key, parameter in parameters.items():
        name = f"{prefix}{key}"
        if not isinstance(parameter, dict) or not isinstance(parameter.get("values", []), list):
            raise InputError(f"{path}: parameter {name} needs `value`, a list of `values`, or a distribution")
        if isinstance(parameter.get("parameters"), dict):
            found |= _dotted(parameter["parameters"], path, f"{name}.")
        elif unknown := [word for word in parameter if word not in PARAMETER_KEYS]:
            raise InputError(f"{path}: parameter {name} has the unknown key {unknown[0]!r}")
        else:
            found[name] = parameter
    return found


def arguments(trial: TrialOptions) -> list[str]:
    """As W&B's agent spells `${args}`, but with presets first, so that the other values override them."""
    names = sorted(trial, key=lambda name: name != "config")
    return [f"--{name}={trial[name]}" for name in names]


def _values(name: str, parameter: dict[str, Any]) -> Any:
    if "value" in parameter:
        return [parameter["value"]]
    if parameter.get("values"):
        return parameter["values"]
    if _distribution(parameter) == "int_uniform" and _whole(parameter):
        return range(parameter["min"], parameter["max"] + 1)
    raise InputError(f"parameter {name} needs `value`, `values`, or whole numbers as `min` and `max`")


def _whole(parameter: dict[str, Any]) -> bool:
    return all(isinstance(parameter.get(end), int) for end in ("min", "max"))


def _distribution(parameter: dict[str, Any]) -> str:
    return parameter.get("distribution", "int_uniform" if _whole(parameter) else "uniform")


def _draw(name: str, parameter: dict[str, Any], rng: np.random.Generator) -> Any:
    kind = _distribution(parameter)
    try:
        if "value" in parameter or "values" in parameter or kind == "int_uniform":
            values = _values(name, parameter)
            return values[int(rng.choice(len(values), p=parameter.get("probabilities")))]
        plain = kind.removeprefix("q_")
        if plain in ("normal", "log_normal"):
            value = rng.normal(float(parameter.get("mu", 0)), float(parameter.get("sigma", 1)))
        elif plain in ("uniform", "log_uniform", "log_uniform_values"):
            ends = [float(parameter["min"]), float(parameter["max"])]
            value = rng.uniform(*(map(math.log, ends) if plain == "log_uniform_values" else ends))
        else:
            raise ValueError(f"{kind} is not supported")
        value = math.exp(value) if plain.startswith("log_") else value
        step = parameter.get("q", 1)
        return round(value / float(step)) * step if kind.startswith("q_") else value
    except (KeyError, TypeError, ValueError, ArithmeticError) as error:
        raise InputError(f"parameter {name} has no usable distribution: {error!r}") from None
