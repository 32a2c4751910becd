"""How one cell may be spelled: names, numbers, labels and the marks for a missing value."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Iterable
from decimal import Decimal

#: Takes what the user should know of how a file was read.
Note = Callable[[str], None]

#: What PyTorch, NumPy, JAX or a list prints around one number, which is group 1 or 2.
WRAPPED = (
    r"^(?:[A-Za-z_.]*(?:[Tt]ensor|[Aa]rray|float\d+|int\d+|bool_?|Decimal)\([\[' ]*([^\[\]()' ]*?)[\]' ]*"
    r"(?:, *[a-z_]+=.*)?\)|[\[(]+ *([^\[\]() ]*?),? *[\])]+)$"
)
MISSING = frozenset(["", "na", "n/a", "nan", "-nan", "null", "<na>", "nat", "#n/a", "\\n"])

_WRAPPED = re.compile(WRAPPED)
_TRUTH = {
    **dict.fromkeys(["1", "true", "np.true_", "t", "yes", "y", "positive", "pos"], "1"),
    **dict.fromkeys(["0", "false", "np.false_", "f", "no", "n", "negative", "neg"], "0"),
}


def _number_pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{other} '’]\d{{3}})+"
    return re.compile(rf"([+-]?)({grouped}|\d*)(?:[{mark}](\d*))?(?:e([+-]?\d{{1,5}}))? ?(%?)", re.ASCII)


_NUMBERS = {".": _number_pattern(".", ","), ",": _number_pattern(",", ".")}


def fold(text: str) -> str:
    """The text without the differences that people do not mean: case, width and spaces at the ends."""
    return unicodedata.normalize("NFKC", text).strip().strip("\u200b\ufeff").casefold()


def name_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", fold(name))


def words(name: str) -> list[str]:
    """``yPred_proba2`` is y, pred, proba and 2."""
    return re.findall(r"[^\W\d_]+|\d+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def _bare(text: str) -> str:
    text = text.strip()
    match = _WRAPPED.match(text) if text.endswith((")", "]")) and len(text) < 200 else None
    return fold((match[1] or match[2] or "") if match else text).replace("\u2212", "-")


def readings(text: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number. "1,234" has two."""
    if len(text) > 1_000:
        return {}
    text = _bare(text).removeprefix("'")
    if text.lstrip("+-") in ("inf", "infinity", "∞"):
        return dict.fromkeys(_NUMBERS, float("-inf" if text[0] == "-" else "inf"))
    found = {}
    for mark, pattern in _NUMBERS.items():
        match = pattern.fullmatch(text)
        if match and (match[2] or match[3]):
            sign, whole, fraction, exponent, percent = match.groups("")
            whole = whole if whole.isdigit() else re.sub(r"\D", "", whole)
            found[mark] = float(f"{sign}{whole}.{fraction}e{int(exponent or 0) - 2 * len(percent)}")
    return found


def number(text: str) -> float | None:
    """A rough reading, for telling what a column holds."""
    return next(iter(readings(text).values()), None)


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """The marks that these cells prove."""
    return {mark for found in map(readings, texts) if len(found) == 1 for mark in found}


def is_missing(text: str) -> bool:
    return fold(text) in MISSING


def label_key(text: str) -> str:
    """Equal for equal labels: " Cat" and "cat", or "1", "1.0" and "tensor(1)"."""
    text = _bare(text)
    if re.fullmatch(r"[+-]?\d{1,30}([.,]\d{0,30})?(e[+-]?\d{1,2})?", text, re.ASCII):
        value = Decimal(text.replace(",", "."))
        return str(int(value)) if value == int(value) else repr(float(value))
    return text


def binary_key(text: str) -> str:
    """As ``label_key``, with True and yes as "1", and False and no as "0"."""
    key = label_key(text)
    return _TRUTH.get(key, key)


def quoted(text: str | float) -> str:
    """Numbers get no quotes, which tells 1 from '1'."""
    return repr(text[:57] + "..." if isinstance(text, str) and len(text) > 60 else text)


def listed(texts: Iterable[str | float], most: int = 12) -> str:
    texts = list(texts)
    return ", ".join(map(quoted, texts[:most])) + (f" and {len(texts) - most:,} more" if texts[most:] else "")
