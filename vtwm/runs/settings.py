"""A run's settings under dotted names."""

from collections.abc import Mapping
from typing import Any

INCIDENTAL = ("run_dir", "ckpt_path", "weights_only", "wandb.", "trainer.enable_", "trainer.log_every")
"""Settings that do not change what is learned, and so may differ when a run continues."""


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under dotted names, as the command line and sweep files spell them."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat


def essential(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in flatten(config).items() if not key.startswith(INCIDENTAL)}
