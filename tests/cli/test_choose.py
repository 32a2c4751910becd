import pytest

from streampr._cli import choose
from streampr._files.reader import FileReader
from streampr._files.table import ReadOptions
from tests.files.reading import write

Y, HARD = [1, 0, 1, 0], [1, 1, 0, 0]
P, NOT_P, Q = [0.9, 0.6, 0.4, 0.1], [0.1, 0.4, 0.6, 0.9], [0.7, 0.2, 0.3, 0.5]
LOGIT, AGE = [2.2, 0.4, -0.4, -2.2], [31, 45, 27, 60]


def opened(folder, columns, notes=None):
    rows = [columns, *zip(*columns.values(), strict=True)]
    path = write(folder, "".join(",".join(map(str, row)) + "\n" for row in rows))
    return FileReader([str(path)], ReadOptions(), ([] if notes is None else notes).append)


def pick(reader):
    label = choose.label(reader, None)
    return label, choose.score(reader, choose.Truth(reader, label), None)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"y_true": Y, "y_pred": HARD, "y_prob": P}, ("y_true", "y_prob")),
        ({"label": Y, "prediction": HARD, "m": P}, ("label", "m")),
        ({"label": Y, "pred": [1.0, 1.0, 0.0, 0.0], "m": P}, ("label", "m")),
        ({"label": Y, "score": HARD, "probability": P}, ("label", "probability")),
        ({"": [0, 1, 2, 3], "id": AGE, "churned": Y, "xgb": P, "weight": Q}, ("churned", "xgb")),
        ({"is_male": HARD, "Target": Y, "age": AGE, "ratio": Q, "Logit": LOGIT, "modelScore": P}, None),
        ({"is_male": HARD, "Target": Y, "age": AGE, "ratio": Q, "modelScore": P}, ("Target", "modelScore")),
        ({"label": Y, "age": AGE, "logit": LOGIT}, ("label", "logit")),
        ({"label": Y, "prob_0": NOT_P, "prob_1": P}, ("label", "prob_1")),
        ({"label": Y, "proba": [f"[{1 - p:.1f} {p}]" for p in P]}, ("label", "proba[1]")),
        ({"label": Y, "predicted": HARD}, ("label", "predicted")),
        ({"label": Y, "score_0": Q, "score_1": P}, None),
        ({"label": Y, "prob_0": NOT_P}, None),
        ({"label": Y, "old": P, "new": Q}, None),
        ({"label": Y, "credit_score": AGE, "m": P}, None),
        ({"label": Y, "pred": HARD, "prob": ["", "", "", ""]}, ("label", "prob")),
        ({"male": HARD, "churned": Y, "score": P}, None),
    ],
)
def test_one_sensible_choice_or_the_candidates(tmp_path, columns, expected):
    notes = []
    with opened(tmp_path, columns, notes) as reader:
        if expected is None:
            with pytest.raises(choose.NoChoice, match="pass --(label|score) COLUMN; the candidates are '"):
                pick(reader)
        else:
            assert pick(reader) == expected
            assert notes == [f"using --label {expected[0]!r}", f"using --score {expected[1]!r}"]


def test_columns_of_a_log_without_labels(tmp_path):
    days = [f"2024-03-0{day}" for day in range(1, 5)]
    with opened(
        tmp_path, {"user_id": HARD, "request_id": AGE, "scored": days, "p": P, "os": "abab"}
    ) as reader:
        assert (choose.identifier(reader), choose.time(reader)) == ("request_id", "scored")
        assert choose.label(reader, None, required=False) is None
        assert choose.score(reader, None, None) == "p"


def test_columns_of_labels_without_scores(tmp_path):
    with opened(tmp_path, {"id": AGE, "repaid": Y}) as reader:
        assert (
            choose.score(reader, choose.Truth(reader, choose.label(reader, None)), None, required=False)
            is None
        )
        assert choose.time(reader, required=False) is None
