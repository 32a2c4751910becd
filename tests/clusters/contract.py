"""What ``accumulate`` must do on every engine.

A subclass gives ``accumulate`` and ``frame(tables)``, which makes a partition of each Arrow table.
"""

import datetime

import numpy as np
import pytest

from benchmarks.streams import make
from streampr import InputError, PairedPRAccumulator, PRAccumulator
from tests.adapters.conformance import B, Conformance, Measured
from tests.support import need

pa = need("pyarrow")
pc = need("pyarrow.compute")


def sample(rows=6000):
    labels, scores = make("logits", rows)
    rng = np.random.default_rng(1)

    def holed(values):
        return pa.array(values, mask=rng.random(rows) < 0.02)

    return pa.table(
        {
            "label": labels,
            "score": scores,
            "w": rng.integers(4, size=rows),
            "y.text": holed(np.where(labels, "spam", "ham")),
            "the `p`": holed(scores),
            "w2": holed(rng.integers(4, size=rows)),
            "country": holed(rng.choice(["FR", "DE", "=1+1", ""], rows)),
            "day": pa.array(np.datetime64("2024-01-01") + rng.integers(2, size=rows)),
        }
    )


def split(table, sizes):
    edges = np.cumsum([0, *sizes]).tolist()
    return [table[first:last] for first, last in zip(edges, [*edges[1:], len(table)], strict=True)]


def one_process(table, *columns, **options):
    acc = PRAccumulator(**options)
    acc.update(*(table[name] for name in columns or ("label", "score")))
    return acc


class ClusterContract(Conformance):
    lacks = frozenset({"classes", "bfloat16"})

    def measure(self, batches, **options):
        names = ["label", "score", "weight"]
        tables = [pa.table([column.copy() for column in batch], names[: len(batch)]) for batch in batches]
        weight = "weight" if "weight" in tables[0].column_names else None
        acc = self.accumulate(self.frame(tables), label="label", score="score", weight=weight, **options)
        return Measured(acc.average_precision(), acc)

    def test_uneven_and_empty_partitions_give_the_bytes_of_one_process(self):
        table, options = sample(), {"max_bins": 200, "pinned_thresholds": [0.7]}
        frame = self.frame(split(table, [0, 1, 3000, 0, 10, 500, 7, 90, 900, 0]))
        found = self.accumulate(frame, label="label", score="score", weight="w", **options)
        assert found.to_bytes() == one_process(table, "label", "score", "w", **options).to_bytes()
        assert not found.is_exact and found.score_dtype == "float32"

    def test_nulls_text_labels_and_groups(self):
        table, options = sample(), {"pos_label": "spam", "nan_policy": "omit", "max_bins": 100}
        frame = self.frame(split(table, [2, 0, 2500]))
        columns = {"label": "y.text", "score": "the `p`", "weight": "w2"}
        found = self.accumulate(frame, **columns, by="country", **options)
        assert list(found) == ["", "=1+1", "DE", "FR", None]
        for country, acc in found.items():
            rows = table["country"].is_null() if country is None else pc.equal(table["country"], country)
            assert acc == one_process(table.filter(rows), *columns.values(), **options)
        assert sum(found.values()).n_omitted > 200

    def test_several_group_columns_give_tuples(self):
        table = sample().drop_null()
        found = self.accumulate(
            self.frame(split(table, [100])), label="label", score="score", by=["day", "label"]
        )
        days = datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)
        assert list(found) == [(day, label) for day in days for label in (False, True)]
        rows = (pc.field("day") == days[1]) & pc.field("label")
        assert found[days[1], True] == one_process(table.filter(rows))

    def test_several_scores_give_the_comparison_of_one_process(self):
        table = sample()
        table = table.append_column("user", pa.array(np.arange(len(table)) % 500))
        frame, models = self.frame(split(table, [1, 0, 2500])), {"old": "score", "new": "the `p`"}
        found = self.accumulate(frame, score=models, weight="w", unit="user", nan_policy="omit")
        expected = PairedPRAccumulator(["old", "new"], nan_policy="omit")
        scores = {name: table[column] for name, column in models.items()}
        expected.update(table["label"], scores, table["w"], unit=table["user"])
        assert found.to_bytes() == expected.to_bytes() and found["old"].n_omitted > 50

    def test_no_rows_at_all(self):
        frame = self.frame([sample()[:0]])
        assert self.accumulate(frame, label="label", score="score", max_bins=99) == PRAccumulator(max_bins=99)
        assert self.accumulate(frame, label="label", score="score", by="country") == {}

    def test_lists_of_two_scores(self):
        scores = pa.array([[0.1, 0.9], None, [0.4, 0.6], [0.7, 0.3]])
        frame = self.frame(split(pa.table({"label": [1, 1, 0, 1], "score": scores}), [1, 1]))
        found = self.accumulate(frame, label="label", score="score", nan_policy="omit")
        assert found == one_process({"label": [*B[0], 1], "score": [*B[1], None]}, nan_policy="omit")

    def test_a_bad_row_is_named_with_its_partition_and_column(self):
        rows = pa.table({"y": [1, 0, 1, 0, 1], "p": [0.1, 0.2, 0.3, 0.4, None], "g": list("aabba")})
        with pytest.raises(InputError, match=r"^y_score is NaN or null at row 2.*partition 1.*column 'p'\)$"):
            self.accumulate(self.frame(split(rows, [2])), label="y", score="p", by="g")
        with pytest.raises(TypeError, match="y_score.*real numbers.*column 'g'"):
            self.accumulate(self.frame([rows]), label="y", score="g")

    def test_bad_arguments_are_refused(self):
        frame, good = self.frame([sample(10)]), {"label": "label", "score": "score"}
        for bad, kind, message in [
            ({"score": "proba"}, ValueError, r"score is 'proba'.*\['label', 'score'"),
            ({"score": ["score", "w"], "by": "day"}, ValueError, "by takes one score"),
            ({"score": ["score", "proba"]}, ValueError, "score is 'proba'"),
            ({"unit": "day"}, ValueError, "unit serves a comparison"),
            ({"by": []}, ValueError, "by is empty"),
            ({"label": [1, 0]}, TypeError, "column's name"),
            ({"max_bins": 3}, ValueError, "^max_bins is 3"),
        ]:
            with pytest.raises(kind, match=message) as caught:
                self.accumulate(frame, **good | bad)
            assert isinstance(caught.value, InputError)
        with pytest.raises(TypeError, match="DataFrame"):
            self.accumulate(sample(10).to_pandas(), **good)
