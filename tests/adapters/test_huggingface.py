import functools
import json
import pickle
import runpy

import numpy as np
import pytest
from scipy.special import softmax

from streampr.huggingface import AveragePrecision
from tests.adapters.conformance import Conformance, Measured
from tests.oracle import average_precision_score
from tests.support import ROOT, need
from tests.torch_metrics.launch import launch

torch = need("torch")
transformers = need("transformers")
need("accelerate")
Trainer = transformers.Trainer  # it loads on first use, which is now for all ranks

TINY = {
    "vocab_size": 30,
    "hidden_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "intermediate_size": 8,
}


def trainer_for(model, metric, folder, collate=None, **arguments):
    settings = {
        "batch_eval_metrics": True,
        "per_device_eval_batch_size": 7,
        "use_cpu": True,
        "disable_tqdm": True,
    }
    arguments = transformers.TrainingArguments(folder, report_to=[], **settings | arguments)
    return Trainer(model, arguments, compute_metrics=metric, data_collator=collate)


def tiny(kind, **config):
    torch.manual_seed(0)
    config = transformers.BertConfig(**TINY, initializer_range=1.0, **config)
    return getattr(transformers, f"BertFor{kind}")(config).eval()


def sentences(labels):
    tokens = torch.randint(1, 30, (len(labels), 6), generator=torch.Generator().manual_seed(1))
    return [{"input_ids": ids, "labels": label} for ids, label in zip(tokens, labels, strict=True)]


def logits_of(model, rows):
    with torch.no_grad():
        return np.concatenate([model(row["input_ids"][None]).logits.double().numpy() for row in rows])


class Echo(torch.nn.Module):
    def forward(self, scores, labels):
        return {"loss": torch.zeros(()), "logits": scores}


def as_inputs(labels, scores):
    """A whole batch as one item of a data set."""
    half = scores.dtype.name == "bfloat16"
    scores = torch.tensor(scores.astype("float32")).bfloat16() if half else torch.tensor(scores)
    return {"scores": scores, "labels": torch.tensor(labels)}


@functools.cache
def shared_metric(**options):
    return AveragePrecision(**options)


class TestConformance(Conformance):
    lacks = frozenset({"weights", "text", "empty"})

    @pytest.fixture(autouse=True)
    def folder(self, tmp_path):
        self.path = tmp_path

    def measure(self, batches, **options):
        metric = shared_metric(**options)
        trainer = trainer_for(Echo(), metric, self.path, lambda items: items[0], per_device_eval_batch_size=1)
        logs = trainer.evaluate([as_inputs(*batch) for batch in batches])
        return Measured(logs["eval_average_precision"], metric.accumulator)


@pytest.mark.parametrize(
    "arguments",
    [{}, {"batch_eval_metrics": False}, {"batch_eval_metrics": False, "eval_do_concat_batches": False}],
    ids=["by batch", "at once", "list of batches"],
)
@pytest.mark.parametrize("classes", [2, 4])
def test_sequences_with_tuple_outputs_match_scikit_learn(tmp_path, classes, arguments):
    model = tiny("SequenceClassification", num_labels=classes, output_hidden_states=True)
    labels = np.arange(40) % classes
    rows = sentences(labels.tolist())
    logs = trainer_for(model, AveragePrecision(), tmp_path, **arguments).evaluate(rows)
    scores = softmax(logits_of(model, rows), axis=1)
    expected = average_precision_score(labels, scores[:, 1] if classes == 2 else scores)
    for key in ("", "_lower", "_upper"):
        assert logs[f"eval_average_precision{key}"] == pytest.approx(expected)


@pytest.mark.parametrize("by_batch", [True, False])
@pytest.mark.parametrize("average", ["macro", "micro", "weighted"])
def test_tokens_of_uneven_batches_skip_padding(tmp_path, average, by_batch):
    rng = np.random.default_rng(0)
    rows = []
    for length in [5] * 7 + [9] * 7 + [3] * 4:
        labels = np.where(rng.random(length) < 0.3, -100, rng.integers(3, size=length))
        rows.append({"input_ids": torch.tensor(rng.integers(1, 30, length)), "labels": torch.tensor(labels)})
    model, metric = tiny("TokenClassification", num_labels=3), AveragePrecision(average=average)
    logs = trainer_for(model, metric, tmp_path, batch_eval_metrics=by_batch).evaluate(rows)
    labels = np.concatenate([row["labels"].numpy() for row in rows])
    scores = softmax(np.concatenate([logits_of(model, [row])[0] for row in rows]), axis=1)
    expected = average_precision_score(labels[labels >= 0], scores[labels >= 0], average=average)
    assert logs["eval_average_precision"] == pytest.approx(expected)
    assert metric.accumulator.n_positive.sum() == (labels >= 0).sum()


def test_multilabel_logits_get_no_softmax(tmp_path):
    model = tiny("SequenceClassification", num_labels=3, problem_type="multi_label_classification")
    labels = (np.random.default_rng(0).random((30, 3)) < 0.4).astype("float32")
    rows = sentences(torch.tensor(labels))
    value = trainer_for(model, AveragePrecision(), tmp_path).predict(rows).metrics["test_average_precision"]
    assert value == pytest.approx(average_precision_score(labels, logits_of(model, rows)))


def test_output_picks_from_tuples_of_logits_and_labels(tmp_path):
    model = tiny("QuestionAnswering")
    ends = np.arange(30) % 6
    rows = [
        {"input_ids": row["input_ids"], "start_positions": 0, "end_positions": row["labels"]}
        for row in sentences(ends.tolist())
    ]
    logs = trainer_for(model, AveragePrecision(output=1), tmp_path).evaluate(rows)
    logits = model(torch.stack([row["input_ids"] for row in rows])).end_logits.detach().double().numpy()
    assert logs["eval_average_precision"] == pytest.approx(
        average_precision_score(ends, softmax(logits, axis=1))
    )


def test_an_interrupted_evaluation_leaves_nothing(tmp_path):
    class Interrupt(transformers.TrainerCallback):
        steps = 0

        def on_prediction_step(self, *args, **kwargs):
            self.steps += 1
            if self.steps == 3:
                raise KeyboardInterrupt

    metric, rows = AveragePrecision(), sentences([0, 1] * 15)
    trainer = trainer_for(tiny("SequenceClassification"), metric, tmp_path)
    trainer.add_callback(Interrupt())
    with pytest.raises(KeyboardInterrupt):
        trainer.evaluate(rows)
    assert pickle.loads(pickle.dumps(metric)).accumulator is None
    trainer.evaluate(rows)
    assert (metric.accumulator.n_positive, metric.accumulator.n_negative) == (15, 15)


def test_a_released_pickle_opens_in_the_middle_of_an_evaluation():
    metric = pickle.loads((ROOT / "tests/fixtures/huggingface-metric-1.pickle").read_bytes())
    rest = transformers.EvalPrediction(np.array([[0.6, 0.4], [0.7, 0.3], [0.8, 0.2]]), np.array([0, 0, 1]))
    assert metric(rest)["average_precision"] == pytest.approx(13 / 18)


def test_the_example_keeps_the_best_checkpoint():
    example = runpy.run_path(str(ROOT / "examples" / "fine_tune.py"))
    state = example["trainer"].state
    values = [entry["eval_average_precision"] for entry in state.log_history if "eval_loss" in entry]
    assert state.best_metric == max(values) == values[-1] > 0.9


GATHERS = {
    "by batch": {},
    "list of batches": {"batch_eval_metrics": False, "eval_do_concat_batches": False},
    "equal batches": {"batch_eval_metrics": False, "per_device_eval_batch_size": 3},
    "unequal batches": {"batch_eval_metrics": False},
}


def evaluate_odd_rows(folder):
    metric = AveragePrecision()
    rows = [{"scores": score, "labels": index % 2} for index, score in enumerate(np.sin(np.arange(17.0)))]
    trainer_for(Echo(), metric, folder, per_device_eval_batch_size=4).evaluate(rows)
    results = {"odd": metric.accumulator.to_bytes().hex()}
    scores = np.sin(np.arange(54.0)).reshape(18, 3)
    for task, labels in (("multilabel", np.cos(scores * 9) > 0), ("multiclass", np.arange(18) % 3)):
        rows = [{"scores": a, "labels": b.astype(int)} for a, b in zip(scores, labels, strict=True)]
        for way, arguments in GATHERS.items():
            trainer = trainer_for(Echo(), metric, folder, eval_use_gather_object=True, **arguments)
            try:
                trainer.evaluate(rows)
                results[f"{task}, {way}"] = metric.accumulator.to_bytes().hex()
            except ValueError as error:
                results[f"{task}, {way}"] = str(error)
    return results


def play(rank, folder):
    (folder / f"{rank}.json").write_text(json.dumps(evaluate_odd_rows(str(folder))))


def test_two_ranks_count_each_row_once(tmp_path):
    """The last round has a single row, so the loader fills it with repeats, on the other rank wholly."""
    log = launch(play, 2, tmp_path)
    assert len(list(tmp_path.glob("?.json"))) == 2, log
    alone = evaluate_odd_rows(tmp_path)
    for rank in "01":
        results = json.loads((tmp_path / f"{rank}.json").read_text())
        assert results.keys() == alone.keys()
        for case, found in results.items():
            assert "drops rows" in found if "unequal" in case else found == alone[case]
