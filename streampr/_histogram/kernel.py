"""Loads the C kernel, or says why the slower NumPy kernel is used. STREAMPR_KERNEL insists on either."""

from __future__ import annotations

import os
from types import ModuleType

#: Unless OMP_NUM_THREADS asks for more. Memory, not cores, sets the pace beyond this.
_MOST_CORES = 8


def _why_missing(error: ImportError) -> str:
    from pathlib import Path

    package = Path(__file__).parent.parent
    # setup.py leaves this in place of a kernel that did not build.
    note = package / "_kernel_not_built.txt"
    if note.exists():
        cause = f"did not build when streampr was installed: {note.read_text(encoding='utf-8')}"
    elif isinstance(error, ModuleNotFoundError):
        cause = f"has not been built for this Python in {package}"
        if package.with_name("setup.py").exists():
            return (
                f"The C kernel {cause}, which is a source folder. Python prefers the current folder to an "
                "installed streampr: work in another folder, or build here with `pip install -e .`"
            )
    else:
        cause = f"does not load: {error}"
    return (
        f"The C kernel {cause}. With a C compiler and Python's headers in place, install streampr again with "
        "pip's --force-reinstall --no-cache-dir, and set STREAMPR_KERNEL=c to see any error of the compiler."
    )


def _load() -> tuple[ModuleType | None, str]:
    choice = os.environ.get("STREAMPR_KERNEL", "")
    if choice not in ("", "c", "numpy"):
        raise ValueError(f"STREAMPR_KERNEL is {choice!r}: set it to 'c' or 'numpy', or unset it")
    if choice == "numpy":
        return None, "The C kernel is switched off by STREAMPR_KERNEL=numpy."
    try:
        import streampr._kernel as kernel
    except ImportError as error:
        reason = _why_missing(error)
        if choice == "c":
            raise type(error)(reason, name=error.name) from error
        return None, reason
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    kernel.set_cores(min(cores or 1, _MOST_CORES))
    return kernel, ""


NATIVE, WHY_NUMPY = _load()
KERNEL = "C" if NATIVE else "NumPy"
