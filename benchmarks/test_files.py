"""``streampr eval`` against its peers. Each is a whole process, on a file in the page cache."""

import json
import os
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest

from benchmarks.figures import race
from benchmarks.streams import make

PARQUET_ROWS = 100_000_000
CSV_ROWS = 10_000_000
PART_ROWS = 5_000_000

EVAL = ["-m", "streampr", "eval", "--label", "label", "--score", "score", "--json"]
READ_BATCHES = """
import sys, pyarrow.parquet as pq
for batch in pq.ParquetFile(sys.argv[1]).iter_batches(columns=["label", "score"]):
    pass
"""
READ_TABLE = """
import sys, pyarrow.parquet as pq
pq.ParquetFile(sys.argv[1]).read(columns=["label", "score"])
"""
PANDAS = """
import sys, pandas
from sklearn.metrics import average_precision_score
frame = pandas.read_csv(sys.argv[1], usecols=["label", "score"])
print(average_precision_score(frame.label, frame.score))
"""
PANDAS_JOIN = """
import sys, pandas
from sklearn.metrics import average_precision_score
frame = pandas.read_csv(sys.argv[1]).merge(pandas.read_csv(sys.argv[2]), on="id")
print(average_precision_score(frame.label, frame.score))
"""
# A child starts with its parent's peak memory, so a small parent has to take the measurement.
PEAK = """
import resource, subprocess, sys
subprocess.run([sys.executable, *sys.argv[1:]], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10))
"""


def printed(*words):
    # Every contender may use all cores, and starts from compiled bytecode as an installed package does.
    unset = "OMP_NUM_THREADS", "PYTHONDONTWRITEBYTECODE"
    env = {name: value for name, value in os.environ.items() if name not in unset}
    return subprocess.check_output([sys.executable, *map(str, words)], env=env)


def python(*words):
    return json.loads(printed(*words) or "null")


def measured(*words):
    """What it prints, and its peak memory in MiB."""
    return [*map(json.loads, printed("-c", PEAK, *words).splitlines())]


@pytest.fixture
def written(tmp_path):
    """``written(writer, rows)`` makes a file of ids, int64 labels and float32 scores."""
    path = tmp_path / "predictions"

    def write(writer, rows):
        schema = pa.schema({"id": pa.int64(), "label": pa.int64(), "score": pa.float32()})
        with writer(path, schema) as file:
            for start in range(0, rows, PART_ROWS):
                labels, scores = make("calibrated", PART_ROWS, seed=start)
                file.write_table(
                    pa.table([start + np.arange(PART_ROWS), labels.astype(np.int64), scores], schema=schema)
                )
        return path

    yield write
    path.unlink()


def test_parquet(benchmark, report, written):
    path, records = written(pyarrow.parquet.ParquetWriter, PARQUET_ROWS), []
    ours, batches, whole = race(
        benchmark,
        lambda: records.append(python(*EVAL, path)),
        lambda: python("-c", READ_BATCHES, path),
        lambda: python("-c", READ_TABLE, path),
    )
    assert records[0]["n_positive"] + records[0]["n_negative"] == PARQUET_ROWS
    work = f"`streampr eval`, {PARQUET_ROWS:,} Parquet rows"
    detail = f"{ours:.2f} s; pyarrow {batches:.2f} s in batches, {whole:.2f} s at once"
    report(
        f"{work}: time",
        ours / min(batches, whole),
        "× only reading the two columns",
        at_most=1.5,
        detail=detail,
    )
    report(f"{work}: peak memory", measured(*EVAL, path)[1], "MiB", at_most=300)


def test_csv(benchmark, report, written):
    path, records, exact = written(pyarrow.csv.CSVWriter, CSV_ROWS), [], []
    ours, peer = race(
        benchmark,
        lambda: records.append(python(*EVAL, path)),
        lambda: exact.append(python("-c", PANDAS, path)),
        rounds=3,
    )
    assert records[0]["average_precision_lower"] <= exact[0] <= records[0]["average_precision_upper"]
    error = abs(records[0]["average_precision"] - exact[0])
    peaks = [measured(*words, path)[1] for words in (EVAL, ["-c", PANDAS])]
    detail = (
        f"{ours:.2f} s in {peaks[0]:,.0f} MiB with AP error {error:.1g}; {peer:.2f} s in {peaks[1]:,.0f} MiB"
    )
    report(
        f"`streampr eval`, {CSV_ROWS:,} CSV rows: speed",
        peer / ours,
        "× pandas and scikit-learn",
        at_least=5,
        detail=detail,
    )


def test_join(benchmark, report, tmp_path):
    labels, scores = make("calibrated", CSV_ROWS)
    paths, records, exact = (tmp_path / "scores.csv", tmp_path / "labels.csv"), [], []
    for seed, columns in enumerate([{"score": scores}, {"label": labels.astype(np.int8)}]):
        order = np.random.default_rng(seed).permutation(CSV_ROWS)
        pyarrow.csv.write_csv(pa.table({"id": np.arange(CSV_ROWS), **columns}).take(order), paths[seed])
    ours, peer = race(
        benchmark,
        lambda: records.extend(measured(*EVAL, paths[0], "--labels", paths[1], "--id", "id")),
        lambda: exact.extend(measured("-c", PANDAS_JOIN, *paths)),
        rounds=1,
    )
    assert records[0]["average_precision_lower"] <= exact[0] <= records[0]["average_precision_upper"]
    peaks = records[1], exact[1]
    work, against = f"`streampr eval --labels`, {CSV_ROWS:,} CSV rows a side", "× pandas and scikit-learn"
    report(f"{work}: speed", peer / ours, against, at_least=1, detail=f"{ours:.1f} s; {peer:.1f} s")
    detail = f"{peaks[0]:,.0f} MiB; {peaks[1]:,.0f} MiB"
    report(f"{work}: peak memory", peaks[0] / peaks[1], against, at_most=1 / 3, detail=detail)


@pytest.mark.parametrize("output", ["table", "--json"])
def test_many_groups(benchmark, report, tmp_path, output):
    labels, scores = make("calibrated", 1_000_000)
    groups = np.random.default_rng(0).integers(0, 9_000, len(labels))
    table = pa.table({"label": labels, "score": scores, "many": groups, "ten": groups % 10})
    pyarrow.csv.write_csv(table, path := tmp_path / "groups.csv")
    words = [*EVAL[:-1], path, *[output] * (output != "table"), "--by"]
    many, ten = race(benchmark, lambda: printed(*words, "many"), lambda: printed(*words, "ten"), rounds=2)
    work = f"`streampr eval --by`, 9,000 groups in 1,000,000 CSV rows, {output}: time"
    report(work, many / ten, "× ten groups", at_most=3, detail=f"{many:.2f} s; {ten:.2f} s")


def lines(form, odd_form=None, every=1):
    labels, scores = make("calibrated", 500_000)
    rows = enumerate(zip(labels.astype(int).tolist(), scores.tolist(), strict=True), 1)
    return "".join((form if row % every else odd_form or form).format(row, *pair) for row, pair in rows)


ROW, OBJECT = "{},{},{:.6f}\n", '{{"id": {}, "label": {}, "score": {:.6f}}}\n'
UNTIDY = {
    "aligned with spaces": ("id label score\n", "{:>8} {:>3} {:>10.6f}\n"),
    "1% of rows cut short": ("id,label,score\n", ROW, "{},{}\n", 100),
    "1% of rows with a separator at the end": ("id,label,score\n", ROW, ROW.replace("\n", ",\n"), 100),
    "JSON Lines with 0.1% of numbers quoted": ("", OBJECT, OBJECT.replace("{:.6f}", '"{:.6f}"'), 1_000),
}


@pytest.mark.parametrize("kind", UNTIDY)
def test_untidy_files(benchmark, report, tmp_path, kind):
    header, *forms = UNTIDY[kind]
    (untidy := tmp_path / "untidy").write_text(header + lines(*forms))
    (clean := tmp_path / "clean").write_text(header.replace(" ", ",") + lines(ROW if header else OBJECT))
    slow, fast = race(
        benchmark, lambda: python(*EVAL, untidy, "--skip-bad-rows"), lambda: python(*EVAL, clean), rounds=3
    )
    work = f"`streampr eval`, 500,000 rows, {kind}: time"
    report(work, slow / fast, "× the clean file", at_most=2, detail=f"{slow:.2f} s; {fast:.2f} s")
