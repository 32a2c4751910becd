"""Builds the C kernel if it can. Otherwise the package installs all the same, with a note of the cause.

With STREAMPR_KERNEL=c, a kernel that does not build fails the installation.
"""

import os
import sys
import sysconfig
from glob import glob
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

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
    optional=os.environ.get("STREAMPR_KERNEL") != "c",
)


class BuildKernel(build_ext):
    """pip hides a build's warnings, so the cause of a failure is kept for `streampr --version` to tell."""

    failure = ""

    def build_extension(self, extension):
        try:
            super().build_extension(extension)
        except Exception as error:
            headers = sysconfig.get_paths()["include"]
            has_headers = any(Path(folder, "Python.h").exists() for folder in [headers, *self.include_dirs])
            self.failure = str(error) if has_headers else f"Python's headers are not in {headers}"
            # An earlier build's kernel may not fit this source.
            Path(self.get_ext_fullpath(extension.name)).unlink(missing_ok=True)
            raise

    def run(self):
        super().run()
        library = Path(self.get_ext_fullpath(kernel.name))
        note = library.with_name("_kernel_not_built.txt")
        note.unlink(missing_ok=True)
        if self.failure:
            library.unlink(missing_ok=True)
            note.parent.mkdir(parents=True, exist_ok=True)
            note.write_text(self.failure, encoding="utf-8")


setup(
    ext_modules=[kernel],
    cmdclass={"build_ext": BuildKernel},
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if STABLE_ABI else {},
)
