"""Building the wheel as a release does, and installing as a user would, outside the checkout.

These download packages, so they run only if STREAMPR_TEST_INSTALLS names the Python to install into.
The wheel is built by the Python that runs the tests, so a later one proves its stable ABI.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import contextmanager, nullcontext, suppress

import pytest

from tests.project.public_api import MODULES, describe_commands
from tests.support import ROOT, need, need_program

PYTHON = os.environ.get("STREAMPR_TEST_INSTALLS")
pytestmark = pytest.mark.skipif(not PYTHON, reason="STREAMPR_TEST_INSTALLS is not set")

SERVE = "serve --db served.db --config empty.toml --port {port}"
# In an order in which each finds what those before it left.
COMMANDS = [
    "show state.spr",
    "merge state.spr state.spr --output twice.spr",
    "show state.spr --plot curve.png",
    "eval rows.csv --label label --score a",
    "compare rows.csv --label label --score a --score b",
    "backfill rows.csv --db m.db --id id --label label --score a",
    "backup --db m.db copy.db",
    "forget 1 --db m.db",
    "delete --db m.db --model default",
    "compact --db m.db",
    "restore copy.db --db m.db",
    "silence --db m.db",
    SERVE,
    "demo --port {port}",
    "reload --url http://127.0.0.1:{port}",
]


def attempt(*command, cwd, **variables):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(command, cwd=cwd, env=inherited | variables, capture_output=True, text=True)


def run(*command, cwd, **variables):
    done = attempt(*command, cwd=cwd, **variables)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


def add_packages(home, *requirements):
    """What streampr needs comes through the quicker tool. It is pip that installs streampr."""
    run(need("uv").find_uv_bin(), "pip", "install", "-q", "--python", "env", *requirements, cwd=home)


def install(home, source, **variables):
    run(PYTHON, "-m", "venv", "env", cwd=home)
    add_packages(home, "numpy", "sortedcontainers")
    run("env/bin/pip", "install", "-q", "--no-cache-dir", source, cwd=home, **variables)


@pytest.fixture(scope="module")
def release():
    return need("tomllib").loads((ROOT / "pyproject.toml").read_text("utf-8"))["tool"]["cibuildwheel"]


@pytest.fixture(scope="module")
def built(tmp_path_factory, release):
    """A folder with a clone, its source archive in dist/, and the wheel from that in wheelhouse/."""
    folder = tmp_path_factory.mktemp("built")
    need("build")
    run(need_program("git"), "clone", "-q", ROOT, "clone", cwd=folder)
    run(sys.executable, "-m", "build", "--outdir", "dist", "clone", cwd=folder, **release["environment"])
    run(need_program("auditwheel"), "repair", *folder.glob("dist/*.whl"), cwd=folder)
    return folder


@pytest.fixture
def wheel(built):
    (path,) = built.glob("wheelhouse/*.whl")
    return path


@pytest.mark.parametrize(
    ("platform", "arch", "tag"),
    [
        ("linux", "aarch64", "manylinux_aarch64"),
        ("macos", "arm64", "macosx_arm64"),
        ("windows", "AMD64", "win_amd64"),
    ],
)
def test_every_supported_python_gets_a_wheel(platform, arch, tag):
    supported = re.findall(r"Python :: 3\.(\d+)", (ROOT / "pyproject.toml").read_text("utf-8"))
    options = ["--print-build-identifiers", "--platform", platform, "--archs", arch]
    builds = run(need_program("cibuildwheel"), *options, cwd=ROOT).split()
    assert builds == [f"cp3{minor}-{tag}" for minor in supported] and "14" in supported


def test_the_wheel_passes_the_checks_of_a_release(wheel, release, tmp_path):
    assert "-cp311-abi3-manylinux" in wheel.name
    run(need_program("abi3audit"), "--strict", wheel, cwd=tmp_path)
    install(tmp_path, wheel, CC="false")
    add_packages(tmp_path, *release["test-requires"])
    for name in release["test-sources"]:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, tmp_path / name)
    program, *arguments = shlex.split(release["test-command"])
    run(f"env/bin/{program}", *arguments, cwd=tmp_path, **release["environment"])


def test_without_a_compiler_a_release_fails_and_a_user_is_told(built, release, tmp_path):
    (archive,) = built.glob("dist/*.tar.gz")
    install(tmp_path, archive, CC="no-such-compiler")
    version = attempt("env/bin/streampr", "--version", cwd=tmp_path)
    assert "NumPy kernel" in version.stdout
    assert "did not build" in version.stderr and "no-such-compiler" in version.stderr
    insisting = attempt("env/bin/python", "-c", "import streampr", cwd=tmp_path, STREAMPR_KERNEL="c")
    assert insisting.returncode and "no-such-compiler" in insisting.stderr
    check_main_job(tmp_path)

    command = "env/bin/pip", "wheel", "--no-deps", "--no-cache-dir", archive
    refused = attempt(*command, cwd=tmp_path, CC="no-such-compiler", **release["environment"])
    assert refused.returncode and "no-such-compiler" in refused.stdout + refused.stderr
    assert not list(tmp_path.glob("*.whl"))


def check_main_job(home):
    add_packages(home, "scikit-learn")
    shutil.copy(ROOT / "examples" / "train_digits.py", home)
    ours, theirs = re.findall(r"AP: +(\S+)", run("env/bin/python", "train_digits.py", cwd=home))
    assert ours == theirs


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30) as response:
        return response.read().decode()


@contextmanager
def serving(home, words, port):
    """Gives the process, once it has ended or shows its dashboard."""
    url = f"http://127.0.0.1:{port}/"
    with subprocess.Popen(words, cwd=home, stderr=subprocess.PIPE, text=True) as server:
        try:
            page, deadline = "", time.monotonic() + 120
            while not page and server.poll() is None and time.monotonic() < deadline:
                time.sleep(0.1)
                with suppress(OSError):
                    page = fetch(url)
            if server.poll() is None:
                assets = re.findall(r'(?:src|href)="/?([^":]+\.(?:js|css))"', page)
                assert len(assets) >= 3 and all(fetch(url + asset) for asset in assets)
            yield server
        finally:
            server.terminate()


def missing_extra(home, command):
    """None if the command works."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words, serve = (["env/bin/streampr", *each.format(port=port).split()] for each in (command, SERVE))
    if words[1] in ("serve", "demo"):
        with serving(home, words, port) as server:
            status, message = (0, "") if server.poll() is None else (server.returncode, server.stderr.read())
    else:
        with serving(home, serve, port) if words[1] == "reload" else nullcontext():
            done = attempt(*words, cwd=home)
        status, message = done.returncode, done.stderr
    if status:
        named = re.fullmatch(r"streampr: error: .*streampr\[(\w+)\].*\n", message)
        assert status == 2 and named, f"{command}: {message}"
        return named[1]


def test_every_command_is_tried():
    assert {each.split()[0] for each in COMMANDS} == {each.split()[1] for each in describe_commands()}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_every_command_works_or_names_the_extra_that_makes_it_work(built, wheel, source, tmp_path):
    install(tmp_path, wheel if source == "wheel" else f"git+file://localhost{built / 'clone'}")
    assert "C kernel" in run("env/bin/streampr", "--version", cwd=tmp_path)
    shutil.copy(ROOT / "tests" / "fixtures" / "binary-v1.spr", tmp_path / "state.spr")
    run("env/bin/python", "-c", "from streampr.monitor import Monitor; Monitor('m.db').close()", cwd=tmp_path)
    rows = [f"{row},{row % 2},{row % 7 / 7},{row % 4 / 4}\n" for row in range(200)]
    (tmp_path / "rows.csv").write_text("id,label,a,b\n" + "".join(rows))
    (tmp_path / "empty.toml").touch()

    for module in MODULES:
        done = attempt("env/bin/python", "-c", f"import {module}", cwd=tmp_path)
        assert not done.returncode or "is not installed: install" in done.stderr.splitlines()[-1], done.stderr

    wanted = {command: missing_extra(tmp_path, command) for command in COMMANDS}
    assert set(wanted.values()) == {None, "plot", "cli", "monitor"}
    for extra in ("plot", "cli", "monitor"):
        add_packages(tmp_path, f"streampr[{extra}]")
        for command in COMMANDS:
            assert wanted[command] != extra or missing_extra(tmp_path, command) is None, command
    check_main_job(tmp_path)
