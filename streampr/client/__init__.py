"""A client of ``streampr serve`` for scoring services: it never waits for the network, and never raises."""

from .._optional import needs

with needs("streampr.client", extra="client"):
    from ._client import Client

__all__ = ["Client"]
