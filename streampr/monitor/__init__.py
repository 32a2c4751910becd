"""Monitor models in production: precision and recall over time and by slice, late labels, alerts and drift.

Start with `Monitor`. `OVERFLOW` is the slice value of the rows that exceed its `max_slices`.
"""

# Names that are imported here and are not in __all__ serve the layers above, and are not public.

import copyreg as _copyreg

from ._backend import StoreDamagedError, StoreError, StoreFullError, StoreLockedError
from ._backups import restore as restore
from ._columns import as_name as as_name
from ._columns import as_text as as_text
from ._columns import column as column
from ._columns import read_ids as read_ids
from ._columns import slice_names as slice_names
from ._feed import Feed as Feed
from ._models import OVERFLOW
from ._monitor import Monitor
from ._rules import AlertRule
from ._times import duration as duration
from ._times import event_times as event_times
from ._times import instant as instant
from ._verdicts import STATES as STATES

__all__ = [
    "OVERFLOW",
    "AlertRule",
    "Monitor",
    "StoreDamagedError",
    "StoreError",
    "StoreFullError",
    "StoreLockedError",
]


def _new_rule() -> AlertRule:
    """Pickles hold the name of this function, and so outlast any private module."""
    return object.__new__(AlertRule)


_copyreg.pickle(AlertRule, lambda rule: (_new_rule, (), vars(rule)))
