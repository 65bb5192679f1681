import os

import pytest
from hypothesis import settings

import toy_grasps

os.environ["WANDB_MODE"] = "disabled"
settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def toy_store(tmp_path_factory):
    """Made-up grasps with every signal, the camera included."""
    return toy_grasps.write_store(tmp_path_factory.mktemp("toy") / "seeing", toy_grasps.grasps())


@pytest.fixture(scope="session")
def blind_toy_store(tmp_path_factory):
    """The same grasps without their camera."""
    return toy_grasps.write_store(
        tmp_path_factory.mktemp("toy") / "blind", toy_grasps.grasps(without=["image"])
    )


@pytest.fixture(scope="session")
def toy_run(toy_store, tmp_path_factory):
    """A tiny default world model of `toy_store`. Tests must not change it."""
    return toy_grasps.fit(toy_store, tmp_path_factory.mktemp("toy") / "run")


@pytest.fixture
def undrawn(monkeypatch):
    """Leave figures empty: drawing them is half the cost of a tiny run."""
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda figure, path, **_: path.touch())
