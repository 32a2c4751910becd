"""Log predictions and labels to `streampr serve` in the background. Needs the `client` extra."""

from .._optional import needs

with needs("streampr.client", extra="client"):
    from ._client import Client

__all__ = ["Client"]
