"""A monitor's options. They are stored in its file, and one that a run leaves out keeps its value."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from .._errors import InputValueError
from .._input import Label, NanPolicy, Options, checked_options, whole_number
from ._times import DAY, duration, spell_duration

MAX_SLICES = 50_000


class Omitted(enum.Enum):
    STORED = enum.auto()

    def __repr__(self) -> str:
        return "<stored>"


STORED: Any = Omitted.STORED


class Settings(NamedTuple):
    """The constructor's keywords, with the defaults of a new file. Durations are in seconds."""

    pane: int = 3600
    max_bins: int | None = 4096
    pinned_thresholds: tuple[float, ...] = ()
    retention: int | None = None
    label_timeout: int = 90 * DAY
    negative_after: int | None = None
    max_slices: int = 1000
    pos_label: Label | None = None
    ignore_index: Label | None = None
    nan_policy: NanPolicy = "raise"
    adaptive: bool = True

    @property
    def accumulator(self) -> Options:
        return Options(*(getattr(self, field) for field in Options._fields))

    @property
    def block(self) -> int:
        """The panes in a roll-up: a day's, where they make a day."""
        return DAY // self.pane if DAY % self.pane == 0 and self.pane < DAY else 32


def checked_settings(stored: dict[str, Any], given: dict[str, Any]) -> Settings:
    raw = Settings(**{**stored, **{name: value for name, value in given.items() if value is not STORED}})
    settings = Settings(
        pane=duration(raw.pane, "pane"),
        retention=None if raw.retention is None else duration(raw.retention, "retention"),
        label_timeout=duration(raw.label_timeout, "label_timeout"),
        negative_after=None if raw.negative_after is None else duration(raw.negative_after, "negative_after"),
        max_slices=whole_number(raw.max_slices, "max_slices", 1, MAX_SLICES),
        **checked_options(*raw.accumulator)._asdict(),
    )
    if stored and settings.pane != stored["pane"]:
        raise InputValueError(
            f"pane is {raw.pane!r}, but this file has panes of {spell_duration(stored['pane'])}, which "
            "cannot change: leave pane out, or start a new file"
        )
    if settings.negative_after and settings.negative_after > settings.label_timeout:
        raise InputValueError(
            f"negative_after is {spell_duration(settings.negative_after)}, but predictions wait only "
            f"{spell_duration(settings.label_timeout)}: raise label_timeout"
        )
    return settings
