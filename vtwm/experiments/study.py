"""The study's experiments, and the defaults' beside them, as vtwm commands."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

GELSIGHT_SEEDS = (17, 29, 43)


@dataclass(frozen=True)
class Size:
    seeds: int
    episodes: int
    """In each domain of an evaluation."""
    offline_camera: bool
    """Whether BC and IQL see the camera, which is too slow for the quick size."""


SIZES = {"quick": Size(1, 30, False), "full": Size(3, 200, True)}


@dataclass(frozen=True)
class Step:
    out: Path
    command: list[str]

    def reads(self, other: "Step") -> bool:
        """Whether the command names what `other` makes, alone or in a list."""
        return other is not self and any(f"{other.out}," in f"{word}," for word in self.command)


class Study:
    def __init__(
        self, root: Path, size: Size, simulator: str = "builtin", presses: Path | None = None
    ) -> None:
        """`presses` is a GelSight store; by default synthetic presses are made."""
        self.root, self.size, self.simulator = root, size, f"--simulator={simulator}"
        self.steps: list[Step] = []
        errors = self._gelsight(presses)
        self._version_1()
        self._version_2(errors)

    def _add(self, name: str, *words: object, option: str = "--out") -> Path:
        self.steps.append(Step(out := self.root / name, [*map(str, words), f"{option}={out}"]))
        return out

    def _fits(self, name: str, kind: str, *options: object, worlds: list[Path] | None = None) -> list[Path]:
        """A run for each seed. A policy learns in its own seed's world model."""
        runs = []
        for index, seed in enumerate(self._seeds(kind)):
            world = [f"--world_model={worlds[index]}"] if worlds else []
            words = [*options, *world, f"--seed_everything={seed}", f"--wandb.group={name}"]
            runs.append(self._add(f"{name}/seed{seed}", kind, "fit", *words, option="--run_dir"))
        return runs

    def _seeds(self, kind: str) -> Iterator[int]:
        for index in range(self.size.seeds):
            yield GELSIGHT_SEEDS[index % 3] + 100 * (index // 3) if kind == "gelsight" else index

    def _evaluate(self, name: str, methods: dict[str, list[Path] | list[str]], *options: object) -> None:
        listed = [f"{label}={','.join(map(str, runs))}" for label, runs in methods.items()]
        # Named by its seeds, so that asking for more seeds later keeps every earlier result.
        name = f"{name}-{self.size.seeds}-seeds"
        self._add(name, "evaluate", *listed, self.simulator, f"--episodes={self.size.episodes}", *options)

    def _gelsight(self, presses: Path | None) -> Path:
        data = f"--data.root={presses or self._add('gelsight/synthetic', 'gelsight', 'synthetic')}"
        paper = self._fits("gelsight/paper", "gelsight", "--config=paper/gelsight", data)
        self._fits("gelsight/default", "gelsight", data)
        return self._add("gelsight/errors.csv", "gelsight", "errors", paper[0])

    def _worlds(self, version: int) -> tuple[str, dict[str, list[Path]]]:
        words = ["collect", f"--paper-version={version}", "--lowering=squeeze", self.simulator]
        data = f"--data.root={self._add(f'v{version}/data', *words)}"
        presets = {"paper": "paper/wm", "paper-vision": "paper/wm_vision", "default": "wm"}
        return data, {
            name: self._fits(f"v{version}/wm-{name}", "wm", f"--config={preset}", data)
            for name, preset in presets.items()
        }

    def _policy(self, version: int, name: str, preset: str, worlds: list[Path]) -> list[Path]:
        return self._fits(f"v{version}/policy-{name}", "policy", f"--config={preset}", *BRIEF, worlds=worlds)

    def _coverage(self, name: str, world: Path, policy: Path, domain: str) -> None:
        options = [self.simulator, "--lowering=squeeze", f"--domain={domain}"]
        self._add(name, "recalibrate", world, policy, *options, option="--report")

    def _version_1(self) -> None:
        """Which reward lifts, and what a margin costs."""
        _, worlds = self._worlds(1)
        presets = {
            "clone": "_clone",
            "native": "_native",
            "height": "",
            "margin": "_margin",
            "vision": "_vision",
        }
        policies = {
            name: self._policy(
                1, name, f"paper/policy{end}", worlds["paper" + "-vision" * (name == "vision")]
            )
            for name, end in presets.items()
        }
        methods = {"height": policies["height"], **_scripted("script", "feedback"), **policies}
        options = ["--lowering=squeeze", "--videos=0", "--domain", "v1_id", "v1_ood"]
        self._evaluate("v1/control", methods, *options)
        for seed, (world, policy) in enumerate(zip(worlds["paper"], policies["height"], strict=True)):
            self._coverage(f"v1/coverage/seed{seed}", world, policy, "v1_id")

    def _version_2(self, errors: Path) -> None:
        """New shapes and physics, action effects, every controller, and a real estimator's errors."""
        data, worlds = self._worlds(2)
        for name, runs in worlds.items():
            for run in runs:
                self._add(f"v2/effects-{name}/{run.name}", "effects", run)
        ours = self._fits("v2/policy-default", "policy", worlds=worlds["default"])
        learned = self._policy(2, "actor-critic", "paper/policy", worlds["paper"])
        offline = [data, f"--model.camera={self.size.offline_camera}", *BRIEF]
        blind = "" if self.size.offline_camera else "-no-camera"
        main = {
            **_scripted("feedback", "tuned-feedback", "reflex"),
            "default": ours,
            **{n: [f"{n}:{world}" for world in worlds["paper"]] for n in ("assisted", "assisted-guard")},
        }
        every = main | _scripted("script") | {"actor-critic": learned}
        for name in ("bc", "iql"):
            every[name + blind] = self._fits(
                f"v2/policy-{name}", "policy", f"--config=paper/{name}", *offline
            )
        self._evaluate("v2/control-squeeze", every, "--lowering=squeeze", "--videos=0")
        self._evaluate("v2/control-hold", every, "--videos=0")
        self._evaluate("v2/stress", main, f"--sensor-errors={errors}", "--videos=0")
        shown = _scripted("feedback") | {"actor-critic": learned[:1], "default": ours[:1]}
        self._evaluate("v2/videos", shown, "--episodes=4", "--domain", "id", "combined")
        for seed in range(self.size.seeds):
            self._coverage(f"v2/coverage-paper/seed{seed}", worlds["paper"][seed], learned[seed], "id")
            self._coverage(f"v2/coverage-default/seed{seed}", worlds["default"][seed], ours[seed], "id")


BRIEF = ("--judging.test_episodes=8",)
"""The study's policies choose nothing by these episodes, and the evaluations follow."""


def _scripted(*names: str) -> dict[str, list[Path] | list[str]]:
    return {name: [name] for name in names}
