import os
import resource

import pytest
from hypothesis import settings
from PIL import Image

import lifting
import made_up
import toy_grasps
from helpers import vtwm

os.environ["WANDB_MODE"] = "disabled"
# Once imported, ONNX Runtime calls its makers from a thread now and then, which test_tracking.py would catch.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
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
    monkeypatch.setattr(
        "matplotlib.figure.Figure.savefig", lambda figure, to, **_: Image.new("1", (1, 1)).save(to, "png")
    )


@pytest.fixture(scope="session")
def lift_store(tmp_path_factory):
    """A few built-in episodes, with the camera."""
    root = tmp_path_factory.mktemp("lift") / "data"
    vtwm(
        "collect",
        "--out",
        root,
        "--episodes=14",
        "--domain=id",
        "--controller=feedback",
        "--controller=probe",
    )
    return root


@pytest.fixture(scope="session")
def lift_world(lift_store):
    return lifting.fit_world(lift_store, lift_store.parent / "world")


@pytest.fixture(scope="session")
def policy_run(lift_world):
    """The default learner after two tiny rounds."""
    options = [
        "--episodes=4",
        "--data.updates=6",
        "--judging.validation_episodes=2",
        "--judging.validations=1",
    ]
    return lifting.fit_policy(lift_world.parent / "learned", "--demonstrator=none", *options)


@pytest.fixture
def limit_files():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size=before[0]: resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture(scope="session")
def named_store(tmp_path_factory):
    """25 episodes of a made-up robot with every kind of signal but force, and no splits."""
    return made_up.write(tmp_path_factory.mktemp("named") / "data", made_up.episodes(25, made_up.SIGNALS))


@pytest.fixture(scope="session")
def named_run(named_store):
    """A tiny cross-fitted world model of `named_store`. Tests must not change it."""
    return made_up.fit(named_store, named_store.parent / "run")
