"""Run folders: what `fit` leaves and everything else reads. The format is in docs/configuration.md."""

from vtwm.runs.folder import Run

__all__ = ["Run"]
