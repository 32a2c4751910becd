"""Coverage-guided fuzzing of the parsers of bytes. Any input is refused by name, or gives a sound result.

Usage: python -m tests.native.parsers FOLDER TARGETS [libFuzzer's flags]

TARGETS is some of state, spool and coco, with commas. The folder keeps the inputs that reached new code.
An input is a target's name, a line of JSON and a body. Lengths and checksums are added here, so that a
change reaches the code behind them.
"""

import base64
import io
import json
import pickle
import random
import sys
import warnings
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout, suppress
from pathlib import Path

import atheris
import numpy as np

with atheris.instrument_imports(include=["streampr"], enable_loader_override=False):
    import streampr
    from streampr import _accumulators, _cli, _wire
    from streampr._files import coco as _  # noqa: F401
    from streampr._histogram import envelope, store
    from streampr._histogram.numpy_store import NumpyStore
    from streampr._server import intake
    from streampr.client import _splitting, _spool
    from streampr.monitor import Monitor
    from tests.core.generators import resealed
    from tests.support import ROOT

    for kind in _accumulators.CLASSES:
        _accumulators.find_class(kind)

FIXTURES, FOLDER = ROOT / "tests" / "fixtures", Path(sys.argv[1])
NUMBERS = [0, 1, -1, 2, 3, 64, 100, 2**16, 2**31, 2**53 + 1, 2**63, -(2**63) - 1, 10**400]
NUMBERS += [0.5, -0.0, 5e-324, 1e-160, 1e160, 1.7e308, -1.7e308, float("inf"), float("nan")]
VALUES = [*NUMBERS, None, True, False, "", "a", "1", "\0", "\ud800", "x" * 5000, [], [[]], {}, [0.5, 0.5]]
outcomes = Counter()


def on_numpy(action):
    kept = store.native, store.new_store
    store.native, store.new_store = None, NumpyStore
    try:
        return action()
    finally:
        store.native, store.new_store = kept


def check_answers(accumulator):
    repr(accumulator)
    summary = accumulator.summary()
    for name, value in accumulator.metrics().items():
        assert np.isfinite(value), name
    for name in ("average_precision", "roc_auc", "map"):
        chain = [0, *(summary.get(name + end) for end in ("_lower", "", "_upper")), 1]
        known = [value for value in chain if value is not None and value == value and value != -1]
        assert (np.diff(known) >= -1e-9).all(), (name, chain)


def state(header, body):
    text = json.dumps(header).encode()
    data = resealed(envelope.pack({}, b"", 2)[:16] + len(text).to_bytes(4, "little") + text + body + bytes(4))
    try:
        loaded = streampr.from_bytes(data)
    except envelope.FormatError:
        return False
    assert pickle.loads(pickle.dumps(loaded)) == loaded
    assert on_numpy(lambda: streampr.from_bytes(data).to_bytes()) == loaded.to_bytes()
    if type(loaded).__name__ in streampr.__all__:
        check_answers(loaded)
        with suppress(streampr.InputError):
            if hasattr(loaded, "merge"):
                loaded.merge(loaded.copy())
        if isinstance(loaded, streampr.PRAccumulator | streampr.RollingPRAccumulator):
            with suppress(streampr.InputError):
                loaded.update(np.arange(300) % 2, np.linspace(-1, 2, 300))
        check_answers(streampr.from_bytes(loaded.to_bytes()))
    return True


def spool(content, body):
    """What the client does with a file, and then the service with its message."""
    with suppress(_spool.DamagedError, _spool.NewerVersionError):
        _spool.unpack(_spool.MAGIC + body)
    if not (isinstance(content, list) and len(content) == 2 and str(content[0]) in _wire.KINDS):
        return False
    route, fields = content
    data = _spool.pack(_spool.Parcel(route, json.dumps(fields).encode()))
    try:
        message = _wire.decode(_wire.KINDS[route], _spool.unpack(data).body)
    except streampr.InputError:
        return False
    if message.per_row:
        for parts in (_splitting.halves(message), _splitting.around_fault(message, "score at row 0")):
            sizes = [len(_wire.decode(type(part), _wire.encode(part))) for part in parts]
            assert not parts or sum(sizes) == len(message)
    with Monitor(":memory:") as monitor, suppress(streampr.InputError):
        if route != "drops":
            intake.apply(message, monitor)
            for model in monitor.models():
                monitor.report(model=model)
        return True
    return False


def coco(content, body):
    """The body ends the file of results, or stands for it."""
    if not (isinstance(content, list) and len(content) == 2):
        return False
    truth, results = FOLDER / "truth.json", FOLDER / "results.json"
    truth.write_text(json.dumps(content[0]))
    results.write_bytes(json.dumps(content[1]).encode() * bool(content[1]) + body)
    options = PARSER.parse_args(["eval", "--json", f"--coco-truth={truth}", f"--coco-results={results}"])

    def evaluate():
        with redirect_stdout(io.StringIO()) as printed, redirect_stderr(io.StringIO()):
            options.run(options)
        return json.loads(printed.getvalue(), parse_float=lambda text: round(float(text), 9))

    try:
        ours = evaluate()
    except streampr.InputError:
        return False
    assert ours == on_numpy(evaluate)
    assert ours["map"] is None or 0 <= ours["map_lower"] <= ours["map"] <= ours["map_upper"] <= 1, ours
    return True


def seeds():
    small = streampr.PairedPRAccumulator(["a", "b"], max_bins=64)
    small.update([1, 0, 1], {"a": [0.9, 0.5, 0.1], "b": [0.2, 0.5, 0.7]}, sample_weight=[1, 2, 0.5])
    for data in [small.to_bytes(), *(path.read_bytes() for path in sorted(FIXTURES.glob("*.spr")))]:
        header, reader = envelope.unpack(data)
        yield "state", header, bytes(reader.take(reader.remaining))
    for path in sorted(FIXTURES.glob("spool-*/*")):
        route, body = _spool.unpack(path.read_bytes())
        yield "spool", [route, json.loads(body)], path.read_bytes()[len(_spool.MAGIC) :]
    state = base64.b64encode((FIXTURES / "multiclass-v1.spr").read_bytes()).decode()
    yield "spool", ["states", {"state": state}], b""
    yield "spool", ["rows", {"score": [[0.2, 0.8]], "label": ["b"], "classes": ["a", "b"], "weight": 2}], b""
    boxes = [{"image_id": n % 2, "category_id": n % 3, "bbox": [n, n, 20 * n + 9, 40]} for n in range(7)]
    truth = {
        "images": [{"id": 0}, {"id": 1}],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(3)],
        "annotations": [{**box, "area": 900, "iscrowd": box is boxes[0]} for box in boxes[:5]],
    }
    results = [{**box, "score": n // 2 / 5} for n, box in enumerate(boxes)]
    yield "coco", [truth, results], b""
    yield "coco", [truth, None], json.dumps({"annotations": results[:2]}).encode()


def joined(target, content, body):
    return f"{target}\n{json.dumps(content)}\n".encode() + body


def changed(value, rng):
    """One change, somewhere in a JSON value."""
    if isinstance(value, dict | list) and value and rng.random() < 0.95:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        chance = rng.random()
        if chance < 0.04:
            del value[key]
        elif chance < 0.12 and isinstance(value, list) and len(value) < 200:
            value += [value[key]] * rng.choice([1, 1, 120])
        else:
            value[key] = changed(value[key], rng)
        return value
    return json.loads(json.dumps(rng.choice(NUMBERS if rng.random() < 0.6 else VALUES)))


def mutate(data, max_size, seed):
    if data.count(b"\n") < 2:
        return data
    rng = random.Random(seed)
    target, line, body = data.split(b"\n", 2)
    content = json.loads(line)
    if not body or rng.random() < (0.25 if target == b"state" else 0.8):
        content = changed(content, rng)
    elif rng.random() < 0.3:
        body = atheris.Mutate(body, len(body) + 64)
    else:
        # Most changes of length are refused at once.
        start = rng.randrange(len(body))
        piece = body[start : start + 8]
        body = body[:start] + (atheris.Mutate(piece, len(piece)) + piece)[: len(piece)] + body[start + 8 :]
    result = joined(target.decode(), content, body)
    return result if len(result) <= max_size else data


def run(data):
    if data.count(b"\n") >= 2:
        target, line, body = data.split(b"\n", 2)
        outcome = target.decode(), TARGETS[target.decode()](json.loads(line), body)
        if not outcomes[outcome]:
            print(outcome[0], "accepted" if outcome[1] else "refused", flush=True)
        outcomes[outcome] += 1


TARGETS = {name: globals()[name] for name in sys.argv[2].split(",")}
PARSER = _cli._parser()
corpus = FOLDER / "inputs"
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(seeds()):
    if seed[0] in TARGETS:
        (corpus / f"seed-{number}").write_bytes(joined(*seed))
warnings.simplefilter("ignore")
flags = [
    "-timeout=60",
    "-cross_over=0",
    "-rss_limit_mb=4000",
    "-max_len=40000",
    f"-artifact_prefix={FOLDER}/",
    *sys.argv[3:],
]
atheris.Setup([sys.argv[0], str(corpus), *flags], run, custom_mutator=mutate)
atheris.Fuzz()
