"""Masks inside lists, frames paired by name, columns of lists, and classes with names."""

import pickle
from collections import deque

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import streampr
from streampr import InputError, MulticlassPRAccumulator, MultilabelPRAccumulator, PRAccumulator

LABELS = [0, 2, 1, 1, 0]
SCORES = np.random.default_rng(0).random((5, 3)).astype(np.float32)
NAMES = ["cat", "ant", "bee"]
FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]


def fed(accumulator, *rows):
    accumulator.update(*rows)
    return accumulator


def masked_rows():
    return [np.ma.array([0.9, 0.8, 0.7, 0.4]), np.ma.array([0.3, 0.2, 1e37, 0.1], mask=[0, 0, 1, 0])]


@pytest.mark.parametrize(
    "scores",
    [
        masked_rows(),
        tuple(masked_rows()),
        deque(masked_rows()),
        [[0.9, 0.8, 0.7, 0.4], masked_rows()[1]],
        [list(row) for row in masked_rows()],
        pd.Series(masked_rows()),
    ],
)
def test_masks_inside_lists_hold(scores):
    accumulator = fed(PRAccumulator(), [[1, 0, 1, 0], [0, 1, 0, 0]], scores)
    assert accumulator.average_precision() == pytest.approx(13 / 18)
    assert accumulator.n_negative == 4


def test_masked_labels_and_weights_inside_lists():
    hidden = [np.ma.array([1, 0]), np.ma.array([1, 7], mask=[0, 1])]
    assert fed(PRAccumulator(), hidden, [[0.9, 0.8], [0.7, 0.6]]) == fed(
        PRAccumulator(), [1, 0, 1], [0.9, 0.8, 0.7]
    )
    assert fed(PRAccumulator(), [[1, 0], [1, 0]], [[0.9, 0.8], [0.7, 0.6]], hidden).n_negative == 0


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless += [endless, endless]
    with pytest.raises(InputError, match="nested too deeply"):
        PRAccumulator().update([0, 1], endless)


@pytest.mark.parametrize("labels_frame", FRAMES)
@pytest.mark.parametrize("scores_frame", FRAMES)
def test_frames_pair_by_name(labels_frame, scores_frame):
    labels = labels_frame({"a": [1, 0, 0], "b": [0, 1, 1]})
    scores = scores_frame({"b": [0.1, 0.8, 0.7], "a": [0.9, 0.2, 0.3]})
    assert fed(MultilabelPRAccumulator(2), labels, scores).average_precision(None).tolist() == [1, 1]
    assert fed(PRAccumulator(), labels, scores).average_precision() == 1
    others = scores_frame({"b": [0.1, 0.8, 0.7], "c": [0.9, 0.2, 0.3]})
    assert fed(MultilabelPRAccumulator(2), labels, others).average_precision(None)[0] == pytest.approx(1 / 3)


def test_repeated_names_in_another_order_are_refused():
    labels, scores = (pd.DataFrame(np.eye(3), columns=list(names)) for names in ("aab", "aba"))
    with pytest.raises(InputError, match="name repeated"):
        MultilabelPRAccumulator(3).update(labels, scores)


LIST_COLUMNS = {
    "list": lambda rows: pa.array(rows, pa.list_(pa.float32())),
    "large list": lambda rows: pa.array(rows, pa.large_list(pa.float32())),
    "list view": lambda rows: pa.array(rows, pa.list_view(pa.float32())),
    "fixed size": lambda rows: pa.array(rows, pa.list_(pa.float32(), 3)),
    "sliced": lambda rows: pa.array(rows[:1] + rows, pa.list_(pa.float32()))[1:],
    "chunked": lambda rows: pa.chunked_array([rows[:2], rows[2:]], pa.list_(pa.float32())),
    "polars list": lambda rows: pl.Series(rows, dtype=pl.List(pl.Float32)),
    "polars array": lambda rows: pl.Series(rows, dtype=pl.Array(pl.Float32, 3)),
    "pandas": lambda rows: pa.array(rows, pa.list_(pa.float32())).to_pandas(),
    "pandas on arrow": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
}


@pytest.mark.parametrize("column", LIST_COLUMNS.values(), ids=LIST_COLUMNS)
def test_a_column_of_lists_is_a_matrix(column):
    rows = SCORES.tolist()
    assert fed(MulticlassPRAccumulator(3), LABELS, column(rows)) == fed(
        MulticlassPRAccumulator(3), LABELS, SCORES
    )
    holed = column([None, *rows[1:]])
    with pytest.raises(InputError, match="null at row 0"):
        MulticlassPRAccumulator(3).update(LABELS, holed)
    expected = np.vstack([np.full(3, np.nan, np.float32), SCORES[1:]])
    ours, theirs = (
        fed(MulticlassPRAccumulator(3, nan_policy="omit"), LABELS, each) for each in (holed, expected)
    )
    assert ours == theirs


@pytest.mark.parametrize("column", [pa.array, pl.Series, pd.Series])
def test_ragged_lists_name_their_row(column):
    with pytest.raises(InputError, match=r"at row 1: the others are lists of 3"):
        MulticlassPRAccumulator(3).update([0, 1], column([[0.1, 0.2, 0.7], [0.5, 0.5]]))


@pytest.mark.parametrize(
    "column", [list, np.array, lambda x: np.array(x, "S"), pd.Categorical, pd.Series, pl.Series, pa.array]
)
def test_named_classes(column):
    named = fed(MulticlassPRAccumulator(classes=NAMES), column([NAMES[label] for label in LABELS]), SCORES)
    plain = fed(MulticlassPRAccumulator(3), LABELS, SCORES)
    assert named == plain and named["bee"] == plain[2]
    for twin in (named.copy(), pickle.loads(pickle.dumps(named)), named + plain):
        assert twin.classes == tuple(NAMES) and twin.summary()["classes"] == NAMES
        twin.reset()
        twin.update(["bee"], [[0, 0, 1]])
        assert twin.n_positive.tolist() == [0, 0, 1]


def test_named_classes_order_a_frame_and_may_be_numbers():
    frame = pd.DataFrame(SCORES, columns=[7, 5, 1])[[1, 7, 5]]
    named = fed(MulticlassPRAccumulator(classes=np.array([7, 5, 1])), np.array([7, 5, 1])[LABELS], frame)
    assert named == fed(MulticlassPRAccumulator(3), LABELS, SCORES)


def test_default_column_numbers_are_not_taken_for_classes():
    with pytest.raises(InputError, match="default column numbers"):
        MulticlassPRAccumulator(classes=[1, 0]).update([1, 0], pd.DataFrame([[0.9, 0.1], [0.2, 0.8]]))


def test_only_what_is_new_takes_a_new_format_version():
    assert MulticlassPRAccumulator(3).to_bytes()[6] == 1
    assert MulticlassPRAccumulator(classes=NAMES).to_bytes()[6] == 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: MulticlassPRAccumulator(3).update(["cat"], [[1, 0, 0]]), r"classes=\[...\] names them"),
        (lambda: MulticlassPRAccumulator(classes=NAMES).update(["Cat"], [[1, 0, 0]]), "'Cat' at row 0"),
        (lambda: MulticlassPRAccumulator(classes=NAMES).update([0], [[1, 0, 0]]), "the classes are"),
        (lambda: MulticlassPRAccumulator(classes=["a", "b", "a"]), "'a' twice"),
        (lambda: MulticlassPRAccumulator(classes={"a", "b"}), "must be a sequence"),
        (lambda: MulticlassPRAccumulator(2, classes=NAMES), "has 3 names"),
        (lambda: MulticlassPRAccumulator(classes=NAMES, ignore_index="ant"), "one of the classes"),
        (
            lambda: MulticlassPRAccumulator(classes=NAMES) + MulticlassPRAccumulator(classes=NAMES[::-1]),
            "different classes",
        ),
        (lambda: MulticlassPRAccumulator(), "num_classes is None"),
        (lambda: streampr.from_bytes("state.spr"), "pass bytes"),
    ],
)
def test_mistakes_are_input_errors(call, message):
    with pytest.raises(InputError, match=message) as caught:
        call()
    assert isinstance(caught.value, ValueError | TypeError)
