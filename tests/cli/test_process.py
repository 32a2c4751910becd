"""The command as a real process: pipes, a terminal, and an install without extras."""

import contextlib
import gzip
import json
import os
import subprocess
import sys

import pytest

import streampr
from streampr._histogram import KERNEL

COMMAND = [sys.executable, "-m", "streampr"]
CSV = "label,score,g\n1,0.9,é\n0,0.6,é\n1,0.3,é\n".encode()


def without(packages, *words, **options):
    code = f"import sys; sys.modules.update(dict.fromkeys({packages}))\n"
    code += "from streampr._cli import main; sys.exit(main())"
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, words)], capture_output=True, text=True, **options
    )


def test_version_show_and_merge_need_no_extra(tmp_path):
    extras, state = ["pyarrow", "rich", "matplotlib", "fastapi", "pydantic", "pandas"], tmp_path / "a.spr"
    assert without(extras, "--version").stdout == f"streampr {streampr.__version__} ({KERNEL} kernel)\n"
    accumulator = streampr.PRAccumulator()
    accumulator.update([1, 0, 1], [0.9, 0.6, 0.3])
    accumulator.save(state)
    assert without(extras, "merge", state, "--output", state).returncode == 0
    assert "0.8333333333" in without(extras, "show", state).stdout
    for words, extra in (["eval", "a.csv"], "cli"), (["show", state, "--plot", "p.png"], "plot"):
        refused = without(extras, *words)
        assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
        assert f"streampr[{extra}]" in refused.stderr


@pytest.mark.parametrize("form", ["gzip", "parquet"])
def test_standard_input(frame, form):
    content = gzip.compress(CSV)
    if form == "parquet":
        content = type(frame)({"label": [1, 0, 1], "score": [0.9, 0.6, 0.3]}).to_parquet()
    done = subprocess.run([*COMMAND, "eval", "-", "--json"], input=content, capture_output=True, check=True)
    assert json.loads(done.stdout)["average_precision"] == pytest.approx(5 / 6)
    assert b"\x1b" not in done.stderr


def test_output_is_utf8_in_any_locale():
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    done = subprocess.run(
        [*COMMAND, "eval", "-", "--by", "g", "--csv"], input=CSV, capture_output=True, env=env
    )
    assert '"é"' in done.stdout.decode()


def test_a_closed_pipe_is_no_error_message():
    reading, writing = os.pipe()
    os.close(reading)
    words = ["eval", "-", "--label", "label", "--score", "score"]
    done = subprocess.run([*COMMAND, *words], input=CSV, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pytest.importorskip("pty").openpty()
    (tmp_path / "a.csv").write_bytes(CSV)
    words, env = ["eval", tmp_path / "a.csv", "--json"], {**os.environ, "TERM": "xterm"}
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=theirs, env=env) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while data := os.read(ours, 4096):
                shown += data
        os.close(ours)
        assert json.loads(process.stdout.read())["n_positive"] == 2
    assert b"100%" in shown and b"3 rows" in shown


def test_a_clean_file_loads_neither_pandas_nor_arrows_compute_library(tmp_path):
    """Each takes longer than a small file does, and using either is a sign of work on every cell."""
    (tmp_path / "a.csv").write_bytes(CSV)
    code = "import sys; from streampr._cli import main; main()\n"
    code += "print({'pandas', 'pyarrow.compute'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code, "eval", tmp_path / "a.csv"]).endswith(
        b"set()\n"
    )
