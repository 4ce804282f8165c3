"""Other people's models and data, which lie in a folder named ``shared`` beside the checkout."""

import os
from pathlib import Path

import pytest

_SHARED = Path(__file__).resolve().parents[3] / "shared"


def shared(relative) -> Path:
    """The path of a shared file. Without it the test skips, or fails where ``CI`` is set."""
    path = _SHARED / relative
    if not path.exists():
        reason = f"../shared/{relative} is absent"
        if "CI" in os.environ:
            pytest.fail(f"{reason}, and CI is set", pytrace=False)
        pytest.skip(reason)
    return path
