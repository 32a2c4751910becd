"""The kernel compiles without a warning, and links, against the headers and C library of other platforms.

Zig brings those. Python's headers are the local ones, with a pyconfig.h for the target. Zig has no MSVC, so
the Windows build takes its branches of the source and refuses the extensions that it lacks.
"""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import ROOT, need, unavailable

WARNINGS = ["-std=c11", "-Wall", "-Wextra", "-Wshadow", "-Wvla", "-Wshorten-64-to-32", "-Werror"]
COMMON = {"SIZEOF_VOID_P": 8, "SIZEOF_SIZE_T": 8, "SIZEOF_INT": 4, "SIZEOF_LONG_LONG": 8, "HAVE_SSIZE_T": 1}
POSIX = {"SIZEOF_LONG": 8, "SIZEOF_WCHAR_T": 4, "HAVE_UNISTD_H": 1, "HAVE_PTHREAD_H": 1}
WINDOWS = {"SIZEOF_LONG": 4, "SIZEOF_WCHAR_T": 2, "MS_WINDOWS": 1, "NT_THREADS": 1}
LIKE_MSVC = ["-DSTREAMPR_STANDARD_C", "-Wgnu", "-Wpointer-arith", "-Wc23-extensions", "-Wzero-length-array"]

# Each target's pyconfig.h, flags to compile and to link, and the first bytes of its libraries.
TARGETS = {
    "aarch64-macos": ({**POSIX, "_DARWIN_C_SOURCE": 1}, [], ["-lc"], b"\xcf\xfa\xed\xfe"),
    "aarch64-linux-gnu": ({**POSIX, "_GNU_SOURCE": 1}, [], ["-lc", "-z", "defs"], b"\x7fELF"),
    # Straight against the system's libraries: MinGW's start-up code would take minutes to build.
    "x86_64-windows-gnu": (
        WINDOWS,
        [*LIKE_MSVC, "-mno-stack-arg-probe"],
        ["-lucrtbase", "-lkernel32", "-fno-entry"],
        b"MZ",
    ),
}


def build(folder, target, sources):
    need("ziglang")
    own = Path(sysconfig.get_paths()["include"])
    if not (own / "Python.h").exists():
        unavailable("Python.h")
    config, compiling, linking, _ = TARGETS[target]
    headers = shutil.copytree(own, folder / "include", ignore=shutil.ignore_patterns("internal"))
    settings = "".join(f"#define {name} {value}\n" for name, value in (COMMON | config).items())
    (headers / "pyconfig.h").write_text(settings + "#include <sys/types.h>\n")
    # Stand-ins for what Python exports, so that the linker can insist on finding every other symbol.
    declared = "".join(header.read_text() for header in headers.glob("*.h"))
    exported = set(re.findall(r"PyAPI_(?:FUNC|DATA)\([^)]*\)\s*(_?Py\w+)", declared))
    exported |= set(re.findall(r"\b_Py\w+_SizeT\b", declared))
    (folder / "python.c").write_text("".join(f"char {name};\n" for name in sorted(exported)))
    # One unit reads the platform's headers once. It also keeps one name from having two meanings.
    included = [Path(__file__).with_name("platform.h"), *sources]
    (folder / "kernel.c").write_text("".join(f'#include "{path.as_posix()}"\n' for path in included))
    compiler = [
        "cc",
        "-c",
        "-O1",
        "-fPIC",
        "-fno-stack-protector",
        *WARNINGS,
        *compiling,
        "-isystem",
        headers,
    ]
    linker = ["build-lib", "-dynamic", "-fno-compiler-rt", "-fno-ubsan-rt", *linking]
    for step in (
        [*compiler, "-DPy_LIMITED_API=0x030B0000", "kernel.c", "-o", "kernel.o"],
        [*compiler, "python.c", "-o", "python.o"],
        [*linker, "kernel.o", "python.o", "-femit-bin=kernel.pyd"],
    ):
        command = [sys.executable, "-m", "ziglang", *step, "-target", target]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        if run.returncode:
            break
    return run


@pytest.mark.parametrize("target", TARGETS)
def test_the_kernel_builds(tmp_path, target):
    run = build(tmp_path, target, sorted((ROOT / "streampr" / "_native").glob("*.c")))
    assert run.returncode == 0, run.stderr[-4000:]
    library = (tmp_path / "kernel.pyd").read_bytes()
    assert library.startswith(TARGETS[target][3])
    assert b"PyInit__kernel" in library


@pytest.mark.parametrize(
    ("target", "code", "complaint"),
    [
        ("aarch64-macos", "void wait(void) {}", "conflicting types"),
        ("x86_64-windows-gnu", "enum { INT8 };", "redefinition"),
        *[(each, "void absent(void); void call(void) { absent(); }", "undefined symbol") for each in TARGETS],
    ],
)
def test_a_fault_stops_the_build(tmp_path, target, code, complaint):
    (tmp_path / "fault.c").write_text(code + "\n")
    run = build(tmp_path, target, [tmp_path / "fault.c"])
    assert run.returncode != 0
    assert complaint in run.stderr
