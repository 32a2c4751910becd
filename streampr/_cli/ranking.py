"""``eval`` and ``compare`` with ``--qrels``: TREC runs, scored by trec_eval's conventions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import PairedRankingAccumulator, RankingAccumulator
from .._errors import InputValueError
from .._files import spelling, trec
from .reading import Notes
from .results import Result

#: trec_eval's cut-offs, and 1.
_KS = (1, 5, 10, 15, 20, 30, 100, 200, 500, 1000)


class _Ranked(NamedTuple):
    """Each query's grades: of the documents retrieved, from the top, and of the relevant others."""

    found: list[Any]
    missed: list[list[float]]

    def arguments(self, graded: bool = True) -> dict[str, Any]:
        top = np.inf if graded else 1
        grades = np.minimum(np.concatenate(self.found), top)
        return {
            "y_true": grades,
            "y_score": -np.arange(len(grades), dtype=np.float64),
            "query": np.repeat(np.arange(len(self.found)), list(map(len, self.found))),
            "unretrieved": {query: np.minimum(each, top) for query, each in enumerate(self.missed)},
        }


def _ranked(qrels: trec.Entries, run: trec.Entries, queries: Sequence[str]) -> _Ranked:
    ranked = _Ranked([], [])
    for query in queries:
        relevant = {document: grade for document, grade in qrels[query].items() if grade > 0}
        scores = run.get(query, {})
        ranked.found.append(
            np.array([relevant.get(document, 0.0) for document in trec.ranked(scores)] or [0.0])
        )
        # trec_eval gives a query with nothing relevant zeros, as one relevant document not found does.
        ranked.missed.append(
            [relevant[each] for each in relevant if each not in scores] if relevant else [1.0]
        )
    return ranked


def _read(
    qrels_path: str, paths: Sequence[str], encoding: str | None, note: Notes
) -> tuple[int, list[_Ranked]]:
    """The number of queries with nothing relevant, and each run on the judged queries of any."""
    if len({qrels_path, *paths}) <= len(paths):
        raise InputValueError("--qrels and each --run must be different files")
    qrels = trec.read_qrels(qrels_path, encoding, note)
    runs = [trec.read_run(path, encoding, note) for path in paths]
    asked = dict.fromkeys(query for run in runs for query in run)
    for queries, others, what in (asked, qrels, "have no judgements"), (qrels, asked, "are not in the run"):
        if not qrels.keys().isdisjoint(asked) and (
            absent := [query for query in queries if query not in others]
        ):
            note(f"left out, as by trec_eval, are the queries that {what}: {spelling.listed(absent, 5)}")
    judged = [query for query in asked if query in qrels]
    for path, run in zip(paths, runs, strict=True):
        if qrels.keys().isdisjoint(run):
            raise InputValueError(
                f"no query is in both files: {qrels_path} has {spelling.listed(qrels, 3)} "
                f"and {path} has {spelling.listed(run, 3)}"
            )
        if absent := [query for query in judged if query not in run]:
            note(f"{path} lacks queries that another run has, which count as 0: {spelling.listed(absent, 5)}")
    barren = sum(max(qrels[query].values()) <= 0 for query in judged)
    return barren, [_ranked(qrels, run, judged) for run in runs]


def _interpolated(ranked: _Ranked) -> list[float]:
    """As trec_eval 9.0.8, which takes a recall as reached when it lacks a tenth of a document or less."""
    total = np.zeros(11)
    for found, missed in zip(*ranked, strict=True):
        ranks = np.flatnonzero(found) + 1
        best = np.maximum.accumulate(np.append(np.arange(1, len(ranks) + 1) / ranks, 0)[::-1])[::-1]
        needed = (np.arange(11) / 10 * (len(ranks) + len(missed)) + 0.9).astype(int)
        total += best[np.clip(needed - 1, 0, len(ranks))]
    return (total / len(ranked.found)).tolist()


def evaluate_run(qrels: str, run: str, encoding: str | None, is_saved: bool) -> Result:
    barren, (ranked,) = _read(qrels, [run], encoding, note := Notes())
    # A saved state has no grades, so that it merges with every other, those of older releases included.
    accumulator, graded = RankingAccumulator(ks=_KS), RankingAccumulator(ks=_KS, graded=True)
    accumulator.update(**ranked.arguments(graded=False))
    graded.update(**ranked.arguments())
    figures = graded.summary()
    if is_saved and figures["ndcg_at"] != accumulator.summary()["ndcg_at"]:
        note("the saved state has no grades: its NDCG takes every relevant document as equally so")
    extra = {"ndcg_at": figures["ndcg_at"], "interpolated_precision": _interpolated(ranked)}
    extra |= {"n_relevant": figures["n_relevant"] - barren, "n_queries_without_relevant": barren}
    return Result(accumulator, extra=extra)


def pair_runs(qrels: str, runs: list[str], encoding: str | None, metric: str) -> PairedRankingAccumulator:
    cut_off = re.search(r"@(\d{1,9})$", metric)
    ks = sorted({*_KS, int(cut_off[1]) if cut_off else 1})
    pair = PairedRankingAccumulator(runs, ks=ks, graded=True)
    each = [ranked.arguments() for ranked in _read(qrels, runs, encoding, Notes())[1]]
    pair.update(**{name: {run: own[name] for run, own in zip(runs, each, strict=True)} for name in each[0]})
    return pair
