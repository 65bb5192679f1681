import os

from hypothesis import settings

os.environ["WANDB_MODE"] = "disabled"
settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")
