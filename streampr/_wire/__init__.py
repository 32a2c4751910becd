"""What the service shares with those who talk to it: the messages, their JSON, and outgoing requests."""

from .json_form import MAX_BODY_BYTES, TOO_LARGE, decode, encode, strict_json
from .messages import (
    DROP_REASONS,
    KINDS,
    MAX_ROWS,
    MAX_SCORES,
    Drops,
    LabelledRows,
    LateLabels,
    Message,
    Predictions,
    Scored,
    States,
)
from .orders import Deletion, Forgetting, Silencing
from .outbound import Endpoint, is_loopback

__all__ = [
    "DROP_REASONS",
    "KINDS",
    "MAX_BODY_BYTES",
    "MAX_ROWS",
    "MAX_SCORES",
    "TOO_LARGE",
    "Deletion",
    "Drops",
    "Endpoint",
    "Forgetting",
    "LabelledRows",
    "LateLabels",
    "Message",
    "Predictions",
    "Scored",
    "Silencing",
    "States",
    "decode",
    "encode",
    "is_loopback",
    "strict_json",
]
