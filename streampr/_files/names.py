"""The names that people give to columns."""

from __future__ import annotations

from difflib import SequenceMatcher

from .spelling import listed, name_key, words


def _vocabulary(*lines: str) -> frozenset[str]:
    return frozenset(" ".join(lines).split())


LABEL = _vocabulary(
    "label labels y ytrue target targets truth groundtruth true actual",
    "obs observed class gold outcome gt relevant",
)
SCORE = _vocabulary(
    "score scores p prob probs proba probas probability probabilities confidence conf logit logits margin"
)
PREDICTION = _vocabulary("pred preds predicted prediction predictions hat yhat ypred output guess estimate")
ROLES = LABEL | SCORE | PREDICTION
CONFIDENCE = _vocabulary("confidence conf certainty max top")
PREDICTED_CLASS = PREDICTION | _vocabulary("label class decision result sentiment argmax")
WEIGHT = _vocabulary("weight weights w wt")
TIME = _vocabulary("time timestamp ts date datetime day when at")
ID = _vocabulary("id uid uuid guid key")
INDEX = _vocabulary("index idx unnamed row fold")

#: Whole names, as ``spelling.name_key`` gives them, that mark a line as the header.
USUAL = ROLES - _vocabulary("true y p")
USUAL |= _vocabulary("y_true y_score y_pred y_prob y_proba id weight")


def listed_by_likeness(names: list[str], wanted: str) -> str:
    """If they are too many to show, those most like the wanted one come first, and then the usual ones."""

    def likeness(name: str) -> float:
        ratio = SequenceMatcher(None, name_key(name)[:50], name_key(wanted)[:50]).ratio()
        return ratio + mentions(name, ROLES) / 4

    return listed(names if len(names) <= 30 else sorted(names, key=likeness, reverse=True), 30)


def mentions(name: str, vocabulary: frozenset[str]) -> bool:
    return not vocabulary.isdisjoint(words(name))
