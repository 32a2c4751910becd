"""Retention: which panes are hidden, the day of grace after it is shortened, and freeing their room."""

from __future__ import annotations

import math

from ._backend import formats
from ._catalog import Catalog
from ._panes import first_tiles
from ._removal import release_slots
from ._settings import Settings
from ._times import DAY, spell_duration
from ._view import View

_GRACE = DAY


def due_horizon(catalog: Catalog, now: float) -> int:
    """Retention counts back from the newest pane with rows that the clock has reached."""
    horizon, settings = catalog.horizon, catalog.settings
    if settings.retention is not None:
        for model in catalog.models.values():
            for newest in model.panes.irange(maximum=now // settings.pane, reverse=True):
                horizon = max(horizon, newest + -settings.retention // settings.pane)
                break
    return horizon


def is_due(catalog: Catalog, now: float) -> bool:
    grace = catalog.horizons.grace
    return (grace is not None and grace <= now) or due_horizon(catalog, now) > catalog.horizon


def advance(view: View, horizon: int, now: float) -> None:
    horizons, block = view.catalog.horizons, view.catalog.settings.block
    if horizon > horizons.horizon:
        view.catalog.move_horizon(horizon)
    if horizons.grace is not None and horizons.grace <= now:
        horizons.grace = None if horizons.grace else now + _GRACE
    if horizons.grace is None:
        horizons.kept_from = horizon
    if horizons.kept_from // block > horizons.deleted_before // block:
        delete_expired(view)


def delete_expired(view: View) -> None:
    """Free the room of the panes that are no longer kept, and the slots that have nothing left."""
    catalog, first = view.catalog, formats.FIRST_PANE
    kept_from = catalog.horizons.kept_from
    if kept_from == catalog.horizons.deleted_before:
        return
    view.tiles.spread()
    for model in catalog.models.values():
        slots = {formats.ALL_SLOTS, *model.slots.values()}
        stops = {formats.pane_key: kept_from, formats.block_key: -(-kept_from // catalog.settings.block)}
        for key, stop in stops.items():
            view.session.drop_parts(first_tiles(key, model, slots, first), stop - first)
        release_slots(view, model)
        catalog.drop_panes(model, first, kept_from)
    view.session.expire_batches(kept_from)
    catalog.horizons.deleted_before = kept_from


def change_settings(view: View, settings: Settings) -> str | None:
    """Returns a warning, if retention is shortened."""
    catalog, horizons = view.catalog, view.catalog.horizons
    old, new = (
        math.inf if each.retention is None else each.retention for each in (catalog.settings, settings)
    )
    view.tiles.spread()  # the journal's entries have the binning of the settings
    delete_expired(view)
    catalog.put_settings(settings)
    if new > old:
        if horizons.kept_from > formats.FIRST_PANE:
            arrival = max(view.session.last_arrival(), horizons.expired_through)
            horizons.fences = [*horizons.fences, [arrival, horizons.kept_from]]
        horizons.kept_from = horizons.deleted_before = formats.FIRST_PANE
        catalog.move_horizon(formats.FIRST_PANE)
    if new >= old or not any(model.panes for model in catalog.models.values()):
        return None
    horizons.grace = 0
    before = "None" if old == math.inf else repr(spell_duration(int(old)))
    in_config = " (a config file needs '36500d': one that leaves it out keeps the new value)"
    return (
        f"retention has been shortened from {before} to {spell_duration(int(new))!r} (m is minutes), which "
        f"hides the rows that are older. They are deleted in a day: until then, retention={before} "
        f"brings them back{in_config if old == math.inf else ''}"
    )
