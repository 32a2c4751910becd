"""``Alerting``: the methods of ``Monitor`` for alerts and silences."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._errors import InputValueError
from .._input import whole_number
from . import _alerts, _silences, _times
from ._columns import Filter, as_name, as_text, read_where
from ._reports import Report
from ._rules import AlertRule
from ._storage import Storage


class Alerting:
    _storage: Storage
    _clock: Callable[[], float]

    @property
    def alert_rules(self) -> tuple[AlertRule, ...]:
        """The rules that were passed as `alerts`."""
        return self._storage.rules

    def check_alerts(self, at: Any = None) -> list[Report]:
        """Judge every alert rule on its latest whole window, and store the results.

        Nothing is judged unless this is called. Call it as often as you like.

        Args:
            at: The time by which the windows must have ended. By default now.

        Returns:
            An event for each change of state, with the `rule`, `slice`, `state`, `previous` and `reason`.
        """
        now = self._clock()
        return _alerts.check(self._storage, now if at is None else _times.instant(at, "at"), now)

    def alerts(self) -> list[Report]:
        """Return the status of each rule and slice as of the last `check_alerts`.

        Its `state` is `"ok"`, `"firing"`, `"not_enough_data"`, `"labels_stalled"` or `"cannot_judge"`, and
        its `reason` says why.
        """
        with self._storage.snapshot(None) as view:
            in_force, stored = _silences.in_force(view, self._clock()), view.session.notes("alert")
        return [_alerts.public(status, in_force) for statuses in stored.values() for status in statuses]

    def alert_events(self, *, after: int = 0, limit: int = 1000) -> list[Report]:
        """Return past changes of state, oldest first. The last 10,000 are kept.

        Args:
            after: Only events whose `id` is above this. Pass the last one that you have seen.
            limit: The most events to return.
        """
        after, limit = whole_number(after, "after", 0, 2**62), whole_number(limit, "limit", 1, 2**62)
        with self._storage.snapshot(None) as view:
            return [_alerts.public(event, []) for event in view.session.read_log("alert", after, limit)]

    def silence(self, rule: str, duration: Any, *, where: Filter = None, comment: str = "") -> Report:
        """Stop a rule from making events for a time. Returns the silence, with its `id`.

        The rule is still judged. When the silence ends, there is one event for each state that has changed.

        Args:
            rule: The rule's name.
            duration: How long the silence lasts, such as `"2h"`.
            where: Only these slices. Its names are among the rule's `by`.
            comment: Any text, kept with the silence.
        """
        now, name, chosen = self._clock(), as_name(rule, "rule"), read_where(where)
        rules = {each.name: tuple(each.by or ()) for each in self.alert_rules}
        if name not in rules:
            raise InputValueError(f"there is no alert rule named {name!r}: there are {list(rules)!r:.500}")
        if unknown := [each for each in chosen if each not in rules[name]]:
            raise InputValueError(
                f"where names {unknown[0]!r}, but alert {name!r} is by {list(rules[name])!r}"
            )
        silence = {
            "rule": name,
            "where": {key: list(values) for key, values in chosen.items()},
            "comment": as_text(comment, "comment"),
            "start": now,
            "end": now + _times.duration(duration, "duration"),
        }
        with self._storage.writing(exclusive=True) as view:
            return _silences.add(view, silence, now)

    def silences(self) -> list[Report]:
        """Return the silences that have not ended, oldest first."""
        with self._storage.snapshot(None) as view:
            return _silences.in_force(view, self._clock())

    def unsilence(self, id: int) -> bool:
        """End the silence with this `id` early. Returns whether it was in force."""
        number = whole_number(id, "id", 0, 2**62)
        with self._storage.writing(exclusive=True) as view:
            return _silences.remove(view, number, self._clock())
