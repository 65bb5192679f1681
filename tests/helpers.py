"""What several test files need."""

from pathlib import Path

import pytest
from PIL import Image

from vtwm.cli.main import main

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared" / "data"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the shared recordings in ../shared are absent")
UNDRAWN = "matplotlib.figure.Figure.savefig", lambda figure, to, **_: Image.new("1", (1, 1)).save(to, "png")
"""A patch that leaves figures empty: drawing them is half the cost of a tiny run."""


def vtwm(*args):
    """Run a command in this process, and require that it succeeds."""
    assert main([str(arg) for arg in args]) == 0


def refusal(capsys, *args):
    """Run a command that must fail with a short message, and return the message."""
    capsys.readouterr()
    try:
        status = main([str(arg) for arg in args])
    except SystemExit as stop:
        status = stop.code
    message = capsys.readouterr().err
    assert status not in (0, None)
    assert "Traceback" not in message
    return message
