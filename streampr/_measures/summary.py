"""The headline figures of one state, as a dict that ``json.dumps`` takes."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Mapping
from typing import Any

from .._errors import InputTypeError
from .counts import Counts
from .results import defined, ratio
from .roc import roc_auc
from .step_ap import step_ap
from .width import explain_width


def summary(counts: Counts) -> dict[str, Any]:
    ap = step_ap(counts)
    cause = explain_width(counts, ap)
    return {
        "average_precision": defined(ap.estimate),
        "average_precision_lower": defined(ap.lower),
        "average_precision_upper": defined(ap.upper),
        "exact": not (counts.moments.open_bins if counts.moments else counts.is_open.any()),
        "roc_auc": defined(roc_auc(counts).estimate),
        "n_positive": counts.n_positive,
        "n_negative": counts.n_negative,
        "n_missed": counts.state.missed,
        "n_omitted": counts.state.omitted,
        "n_bins": len(counts.positive),
        "prevalence": defined(ratio(counts.n_positive, counts.n_positive + counts.n_negative)),
        "bounds_note": cause.note if cause else None,
        "bounds_range": [cause.low, cause.high] if cause else None,
    }


def flattened(figures: Mapping[Any, Any], prefix: str) -> dict[str, float]:
    """The finite numbers of a summary. A nested key is joined by "/", in characters that loggers take."""
    if not isinstance(prefix, str):
        raise InputTypeError(f"prefix is {prefix!r}: it must be text, such as 'val/'")
    flat: dict[str, float] = {}
    for place, (key, value) in enumerate(figures.items()):
        name = re.sub(r"[^\w-]", "_", str(key))[:100] or "_"
        if name != str(key):
            name += f"_{place}"  # two names may differ only in what was replaced
        if isinstance(value, Mapping):
            flat.update(flattened(value, f"{prefix}{name}/"))
        elif isinstance(value, numbers.Real) and math.isfinite(value):
            flat[prefix + name] = float(value)
    return flat
