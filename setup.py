"""Builds the C kernel if it can. Without a compiler the package installs all the same, and uses NumPy."""

import sys
import sysconfig
from glob import glob

from setuptools import Extension, setup

# The buffer protocol joined the stable ABI in Python 3.11, and free-threaded builds have no stable ABI.
STABLE_ABI = sys.version_info >= (3, 11) and not sysconfig.get_config_var("Py_GIL_DISABLED")
MSVC = "MSC" in sys.version
# MSVC knows `restrict` only as C11.
FLAGS = ["/O2", "/std:c11"] if MSVC else ["-O3", "-fno-trapping-math", "-fvisibility=hidden"]

kernel = Extension(
    "streampr._kernel",
    sources=sorted(glob("streampr/_native/*.c")),
    depends=sorted(glob("streampr/_native/*.h")),
    define_macros=[("Py_LIMITED_API", "0x030B0000")] if STABLE_ABI else [],
    extra_compile_args=FLAGS,
    libraries=[] if MSVC else ["m"],
    py_limited_api=STABLE_ABI,
    optional=True,
)

setup(ext_modules=[kernel], options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {})
