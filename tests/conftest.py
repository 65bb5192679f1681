import gc
import os
import resource

import pytest
from filelock import FileLock
from hypothesis import settings

import lifting
import made_up
import toy_grasps
from helpers import UNDRAWN, vtwm

os.environ["WANDB_MODE"] = "disabled"
# Once imported, ONNX Runtime calls its makers from a thread now and then, which test_tracking.py would catch.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("quick", derandomize=True, max_examples=30, deadline=None, database=None)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Searching the imports' many lasting objects for cycles would double their time."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture(scope="session")
def once(tmp_path_factory):
    """`once("PARENT/NAME", make)` is a folder that `make` fills for all workers. No test may change it."""
    top = tmp_path_factory.getbasetemp()
    top = (top.parent if "PYTEST_XDIST_WORKER" in os.environ else top) / "shared"

    def folder(name, make):
        path = top / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.parent.with_suffix(".lock")):
            if not (done := path.parent.with_suffix(".done")).exists():
                make(path)
                done.touch()
        return path

    return folder


@pytest.fixture(scope="session")
def toy_store(once):
    """Made-up grasps with every signal, the camera included."""
    return once("toy/seeing", lambda root: toy_grasps.write_store(root, toy_grasps.grasps()))


@pytest.fixture(scope="session")
def blind_toy_store(once):
    """The same grasps without their camera."""
    return once(
        "blind-toy/blind", lambda root: toy_grasps.write_store(root, toy_grasps.grasps(without=["image"]))
    )


@pytest.fixture(scope="session")
def toy_run(once, toy_store):
    """A tiny default world model of `toy_store`."""
    return once("toy-run/run", lambda run: toy_grasps.fit(toy_store, run))


@pytest.fixture
def undrawn(monkeypatch):
    monkeypatch.setattr(*UNDRAWN)


@pytest.fixture(scope="session")
def lift_store(once):
    """A few built-in episodes, with the camera."""
    options = ["--episodes=14", "--domain=id", "--controller=feedback", "--controller=probe"]
    return once("lift/data", lambda root: vtwm("collect", "--out", root, *options))


@pytest.fixture(scope="session")
def lift_world(once, lift_store):
    return once("lift-world/world", lambda run: lifting.fit_world(lift_store, run))


@pytest.fixture(scope="session")
def policy_run(once):
    """The default learner after two tiny rounds."""
    options = [
        "--episodes=4",
        "--data.updates=6",
        "--judging.validation_episodes=2",
        "--judging.validations=1",
    ]
    return once("policy/learned", lambda run: lifting.fit_policy(run, "--demonstrator=none", *options))


@pytest.fixture
def limit_files():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    yield lambda size=before[0]: resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture(scope="session")
def named_store(once):
    """25 episodes of a made-up robot with every kind of signal but force, and no splits."""
    return once("named/data", lambda root: made_up.write(root, made_up.episodes(25, made_up.SIGNALS)))


@pytest.fixture(scope="session")
def named_run(once, named_store):
    """A tiny cross-fitted world model of `named_store`."""
    return once("named-run/run", lambda run: made_up.fit(named_store, run))
