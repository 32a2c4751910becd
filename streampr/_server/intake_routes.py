"""The routes that take rows, one for each kind of message, and the one for clients' drops."""

from __future__ import annotations

from collections import Counter

from .._wire import DROP_REASONS, KINDS, Drops, Message
from .intake import apply
from .routing import new_router, writes
from .service import Service
from .shapes import ReceiptShape

router = new_router()


def _take(service: Service, message: Message) -> dict[str, int]:
    return {"received": len(message), "changed": apply(message, service.monitor)}


for _kind in KINDS.values():
    writes(router, _kind, ReceiptShape, f"send_{_kind.kind}")(_take)


@writes(router, Drops, ReceiptShape, "report_drops")
def _count_drops(service: Service, report: Drops) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for reason, rows in report.drops.items():  # a later client may have new reasons
        counts[f"dropped_{reason if reason in DROP_REASONS else 'other'}"] += rows
    return {"received": 1, "changed": int(service.feed.count(counts, report.batch_id))}
