"""The kernel under ASan and UBSan, with allocations that fail, for each width of vector and for none.

STREAMPR_FUZZ_EXAMPLES makes the run longer.
"""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests.support import ROOT, need, need_program, unavailable

FLAGS = [
    "-fPIC",
    "-g1",
    "-O1",
    "-Wall",
    "-Wextra",
    "-fsanitize=address,undefined",
    "-fno-sanitize-recover=all",
]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="preloads GCC's sanitizer as Linux does")


@pytest.fixture(scope="module")
def sanitized(tmp_path_factory):
    """``sanitized(bits, module, *arguments)`` runs a module on a build of the kernel for that width."""
    need("hypothesis")
    gcc, folder, headers = (
        need_program("gcc"),
        tmp_path_factory.mktemp("kernel"),
        sysconfig.get_paths()["include"],
    )
    sanitizer = subprocess.check_output([gcc, "-print-file-name=libasan.so"], text=True).strip()
    if not (os.path.isabs(sanitizer) and Path(headers, "Python.h").exists()):
        unavailable("libasan or Python.h")
    includes = [f"-I{headers}", "-include", Path(__file__).with_name("flaky_malloc.h"), "-DPY_SSIZE_T_CLEAN="]

    def compiled(source, bits):
        """Most sources are the same for every width. At -O1 no loop is vectorised, so they need no clones."""
        text = source.read_text()
        bits = bits if "STREAMPR_VECTOR_BITS" in text else bits and 256 if "STREAMPR_AVX2" in text else 0
        target = folder / f"{source.stem}{bits}.o"
        if not target.exists():
            command = [gcc, "-c", *FLAGS, f"-DSTREAMPR_VECTOR_BITS={bits}", *includes, source, "-o", target]
            subprocess.run(command, check=True)
        return target

    def run(bits, *arguments, runtime=f"{sanitizer} libubsan.so.1"):
        library = folder / f"kernel{bits}.so"
        objects = [compiled(source, bits) for source in sorted((ROOT / "streampr" / "_native").glob("*.c"))]
        subprocess.run([gcc, "-shared", *objects, "-lm", "-o", library], check=True)
        # The sanitizer must find the C++ library at its start, or torch cannot throw.
        done = subprocess.run(
            [sys.executable, "-m", "tests.native.launch", library, *arguments],
            cwd=ROOT,
            env={**os.environ, "LD_PRELOAD": f"{runtime} libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
        return done.stdout

    return run


@pytest.mark.parametrize("bits", [512, 256, 0])
def test_fuzzing_finds_nothing(sanitized, bits):
    if bits == 512 and "avx512f" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no AVX-512")
    sanitized(bits, "tests.native.fuzz", os.environ.get("STREAMPR_FUZZ_EXAMPLES", "40"), str(bits))


def test_every_type_layout_and_tensor_is_read_within_bounds(sanitized):
    chosen = "every or tensors or second_axis or long_integers"
    sanitized(256, "pytest", "-qx", "--capture=sys", "tests/core/test_kernel_input.py", "-k", chosen)


def test_no_state_spool_or_coco_file_gives_a_crash_or_an_unsound_result(sanitized, tmp_path):
    need("fastapi")
    # GCC's runtime would keep the coverage from the fuzzer, which looks for its mutator as it is loaded.
    folder = Path(need("atheris").path())
    runtime = f"{folder / 'asan_with_fuzzer.so'} {next(folder.glob('atheris/custom_mutator.*.so'))}"
    runs = 15 * int(os.environ.get("STREAMPR_FUZZ_EXAMPLES", "40"))
    arguments = tmp_path, "state,spool,coco", f"-runs={runs}", "-seed=1", "-entropic=0"
    said = sanitized(256, "tests.native.parsers", *arguments, runtime=runtime)
    assert sorted(said.splitlines()) == [
        f"{target} {outcome}" for target in ("coco", "spool", "state") for outcome in ("accepted", "refused")
    ]
