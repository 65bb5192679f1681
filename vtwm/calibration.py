"""A model's calibration scores, and the margins that follow from them."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from vtwm.errors import InputError
from vtwm.files import read_json, write_json
from vtwm.stats import conformal


@dataclass(frozen=True)
class Calibration:
    alpha: float
    """The share of episodes on which the bounds may fail."""
    shares: dict[str, float]
    """The part of `alpha` that each score's bound gets."""
    scores: dict[str, list[float]]
    """For each score, its maximum over each calibration episode."""
    model: str
    """`runs.digest` of the model that was scored."""
    folds: list[int] | None = None
    """With cross-fitting, the member that scored each episode, and was not trained on it."""
    stride: int = 1
    """Steps between the starts that were scored."""

    def __post_init__(self) -> None:
        check_alpha(self.alpha)
        for name, scores in self.scores.items():
            if not np.isfinite(scores).all():
                raise InputError(f"the calibration of {name} is not finite: some readings are far too large")

    @classmethod
    def from_frames(
        cls,
        alpha: float,
        shares: dict[str, float],
        scores: dict[str, np.ndarray],
        episode: np.ndarray,
        model: str,
    ) -> "Calibration":
        """Calibrate on `scores` (N, ...) of the frames or windows of `episode` (N,)."""
        maxima = {name: conformal.trajectory_maxima(s, episode).tolist() for name, s in scores.items()}
        return cls(alpha, {name: shares[name] for name in scores}, maxima, model)

    @property
    def episodes(self) -> int:
        return max(map(len, self.scores.values()))

    def miss_rate(self, name: str) -> float:
        return self.alpha * self.shares[name]

    def margin(self, name: str) -> float:
        return conformal.margin(np.array(self.scores[name]), self.miss_rate(name))

    def shortfall(self) -> str | None:
        """Why a bound is infinite, if one is."""
        needed = conformal.episodes_needed(self.alpha * min(self.shares.values()))
        if self.episodes >= needed:
            return None
        return (
            f"The bound is infinite: at alpha = {self.alpha} it needs at least {needed} calibration "
            f"episodes, and there are {self.episodes}."
        )

    def save(self, path: Path) -> None:
        write_json(path, asdict(self) | {"margins": {name: self.margin(name) for name in self.scores}})

    @classmethod
    def load(cls, path: Path, model: str, stride: int = 1) -> "Calibration":
        """`stride` stands in where the file has none."""
        saved = read_json(path)
        try:
            calibration = cls(
                saved["alpha"],
                saved["shares"],
                saved["scores"],
                saved["model"],
                saved.get("folds"),
                saved.get("stride", stride),
            )
            for name in calibration.shares:
                calibration.margin(name)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged: {error!r}") from None
        if calibration.model != model:
            raise InputError(f"{path} was made for another model than this run's checkpoint")
        return calibration


def check_alpha(alpha: float) -> None:
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1, not {alpha}")
