"""The lift's tuned baselines, where the manual imports them."""

from vtwm.tasks.lift.tuned import Reflex, TunedFeedback

__all__ = ["Reflex", "TunedFeedback"]
