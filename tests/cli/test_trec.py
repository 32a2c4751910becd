import gzip
from pathlib import Path

import numpy as np
import pytest

import streampr
from tests.support import need, shared_data

QRELS = "1 0 a 1\n1 0 b 0\n1 0 c 2\n1 0 unfound 1\n"
RUN = "1 Q0 a 1 2.5 x\n1 Q0 b 2 2.5 x\n1 Q0 c 3 1.0 x\n"
# b goes before a, its equal.
MAP = (1 / 2 + 2 / 3) / 3


def evaluate(run, qrels, ranking):
    for name, content in ("q", qrels), ("r", ranking):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return run("eval --qrels q --run r --json")


def test_published_value(run):
    out = run("eval --qrels", shared_data("trec_qrels.txt"), "--run", shared_data("trec_run.txt")).out
    assert "mean average precision  0.1785" in out
    (record,) = run(
        "eval --json --qrels", shared_data("trec_qrels.txt"), "--run", shared_data("trec_run.txt")
    ).records
    assert round(record["interpolated_precision"][3], 4) == 0.2852


@pytest.mark.parametrize("seed", range(5))
def test_equals_trec_eval(run, seed):
    """With ties, grades, unjudged documents, one-sided queries and one with nothing relevant."""
    pytrec_eval, rng = need("pytrec_eval"), np.random.default_rng(seed)

    def draw(queries, values):
        return {
            str(q): {
                f"d{d}": rng.choice(values).item() for d in rng.choice(40, rng.integers(1, 30), replace=False)
            }
            for q in queries
        }

    qrels, ranking = draw(range(12), [0, 0, 1, 2]) | draw([5], [0]), draw(range(2, 14), [0.5, 1.0, 1.5, -2.0])
    (record,) = evaluate(
        run,
        "".join(f"{q} 0 {d} {grade}\n" for q in qrels for d, grade in qrels[q].items()),
        "".join(rng.permutation([f"{q} Q0 {d} 1 {s} x\n" for q in ranking for d, s in ranking[q].items()])),
    ).records
    measures = {"map", "P", "recall", "num_rel", "ndcg_cut", "recip_rank", "Rprec", "iprec_at_recall"}
    queries = pytrec_eval.RelevanceEvaluator(qrels, measures).evaluate(ranking).values()
    ours = {
        "map": record["mean_average_precision"],
        "P_10": record["precision_at"]["10"],
        "recall_5": record["recall_at"]["5"],
        "ndcg_cut_10": record["ndcg_at"]["10"],
        "recip_rank": record["mean_reciprocal_rank"],
        "Rprec": record["r_precision"],
        **{f"iprec_at_recall_{n / 10:.2f}": each for n, each in enumerate(record["interpolated_precision"])},
    }
    assert ours == pytest.approx({name: np.mean([query[name] for query in queries]) for name in ours})
    assert (record["n_queries"], record["n_relevant"]) == (len(queries), sum(q["num_rel"] for q in queries))


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda text: text.replace(" ", "\t").replace("\n", " \r\n\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.replace("\n", "\r").encode("utf-8-sig")),
        lambda text: "# run 3\n" + text.replace(" ", ","),
        lambda text: text.replace(" ", "\t").replace("\tc\t", "\tc 9\t"),
        lambda text: "".join('"' + line.replace(" ", '","') + '"\n' for line in text.splitlines()),
        lambda text: text.replace(" x", " my run"),
        lambda text: text.replace(" ", ";").replace(".", ","),
    ],
)
def test_spellings(run, spell):
    assert evaluate(run, spell(QRELS), spell(RUN)).records[0]["mean_average_precision"] == pytest.approx(MAP)


@pytest.mark.parametrize(
    ("qrels", "ranking", "message"),
    [
        (RUN, QRELS, "swapped"),
        (QRELS, RUN + "1 Q0 d 4", "r, line 4: '1 Q0 d 4' has 4 fields"),
        (QRELS, RUN.replace("1.0", "nan"), "r, line 3, column 5 (score), value 'nan'"),
        (QRELS, RUN.replace(" c ", " c d "), "r, line 3: '1 Q0 c d 3 1.0 x' has 7 fields"),
        (QRELS, RUN + RUN, "r, line 4: document 'a' comes a second time"),
        (QRELS + "1 0 a 0\n", RUN, "q, line 5: document 'a' comes a second time"),
        (QRELS.replace("1 0", "001 0"), RUN, "no query is in both"),
        (QRELS, "", "r has no rows"),
    ],
)
def test_refusals(run, qrels, ranking, message):
    assert message in evaluate(run, qrels, ranking).error


def test_a_saved_state_merges_with_one_without_grades(run):
    evaluate(run, QRELS, RUN)
    assert "has no grades" in run("eval --qrels q --run r --save a.spr").err
    saved = streampr.load("a.spr")
    assert (streampr.RankingAccumulator(ks=saved.ks) + saved).mean_average_precision() == pytest.approx(MAP)


def test_runs_are_compared_query_by_query(run):
    pytrec_eval, stats, rng = need("pytrec_eval"), need("scipy.stats"), np.random.default_rng(0)
    qrels = {str(q): {f"d{d}": int(rng.integers(0, 3)) for d in range(12)} for q in range(40)}
    Path("q").write_text("".join(f"{q} 0 {d} {grade}\n" for q in qrels for d, grade in qrels[q].items()))
    values = []
    for name, skill in ("old", 0), ("new", 1):
        scores = {
            q: {f"d{d}": skill * qrels[q].get(f"d{d}", 0) + rng.normal() for d in rng.permutation(15)[:9]}
            for q in list(qrels)[skill:]
        }
        Path(name).write_text("".join(f"{q} Q0 {d} 1 {s} x\n" for q in scores for d, s in scores[q].items()))
        found = pytrec_eval.RelevanceEvaluator(qrels, {"ndcg_cut.7"}).evaluate(scores)
        values.append([found.get(q, {"ndcg_cut_7": 0})["ndcg_cut_7"] for q in qrels])
    outcome = run("compare --qrels q --run old --run new --metric NDCG@7 --json --save p.spr")
    (record,), expected = outcome.records, stats.ttest_rel(*values[::-1])
    assert [record[key] for key in ("lower", "upper", "p_value")] == pytest.approx(
        [*expected.confidence_interval(), expected.pvalue], rel=1e-5
    )
    assert "new lacks queries that another run has, which count as 0: '0'" in outcome.err
    sentence = run("compare old new --qrels q").out
    assert sentence.startswith("new is better than old")
    assert sentence.strip() in " ".join(run("show p.spr --plot p.svg").out.split())
    assert run("merge p.spr p.spr -o two.spr").status == 0
    assert run("show two.spr --json").records[0]["n_queries"] == 80
    assert len(run("show two.spr --csv").out.splitlines()) == 3
    assert "no thresholds" in run("show two.spr --threshold 1").error
    assert "--unit does not apply" in run("compare old new --qrels q --unit u").error
    assert "ndcg" in run("compare old new --qrels q --metric f1").error
