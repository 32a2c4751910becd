"""What tests need from outside: optional packages, programs and the shared data."""

import importlib
import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def unavailable(what):
    """A missing tool skips the test, except in CI, where it must be there."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must have it", pytrace=False)
    pytest.skip(f"{what} is not installed", allow_module_level=True)


def need(module):
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError:
        return unavailable(module)


def need_program(*names):
    return next(filter(None, map(shutil.which, names)), None) or unavailable(names[0])


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"the published data set {name} is not beside the checkout"
        )
    return path
