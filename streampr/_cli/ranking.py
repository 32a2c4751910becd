"""``streampr eval --qrels --run``: a TREC run, scored by trec_eval's conventions."""

from __future__ import annotations

import numpy as np

from .. import RankingAccumulator
from .._errors import InputValueError
from .._files import spelling, trec
from .reading import Notes
from .results import Result

#: trec_eval's cut-offs, and 1.
_KS = (1, 5, 10, 15, 20, 30, 100, 200, 500, 1000)


def evaluate_run(qrels_path: str, run_path: str, encoding: str | None) -> Result:
    if qrels_path == run_path:
        raise InputValueError("--qrels and --run must be different files")
    note = Notes()
    qrels, run = trec.read_qrels(qrels_path, encoding, note), trec.read_run(run_path, encoding, note)
    if qrels.keys().isdisjoint(run):
        raise InputValueError(
            f"no query is in both files: {qrels_path} has {spelling.listed(qrels, 3)} "
            f"and {run_path} has {spelling.listed(run, 3)}"
        )
    for queries, others, what in (run, qrels, "have no judgements"), (qrels, run, "are not in the run"):
        if absent := [query for query in queries if query not in others]:
            note(f"left out, as by trec_eval, are the queries that {what}: {spelling.listed(absent, 5)}")

    accumulator = RankingAccumulator(ks=_KS)
    barren = 0
    for query, scores in run.items():
        if query in qrels:
            relevant = {document for document, grade in qrels[query].items() if grade > 0}
            ranked = trec.ranked(scores)
            # trec_eval gives a query with nothing relevant zeros, as one relevant document not found does.
            barren += not relevant
            found = np.array([document in relevant for document in ranked])
            accumulator.update(found, -np.arange(len(ranked), dtype=np.float64), max(len(relevant), 1))
    relevant_in_all = accumulator.summary()["n_relevant"] - barren
    return Result(accumulator, extra={"n_relevant": relevant_in_all, "n_queries_without_relevant": barren})
