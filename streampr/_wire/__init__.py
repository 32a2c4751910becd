"""What the service shares with those who talk to it: the messages, their JSON, and outgoing requests."""

from .json_form import MAX_BODY_BYTES, TOO_LARGE, decode, encode, strict_json
from .messages import KINDS, MAX_ROWS, LabelledRows, LateLabels, Message, Predictions, Scored
from .outbound import Endpoint, is_loopback

__all__ = [
    "KINDS",
    "MAX_BODY_BYTES",
    "MAX_ROWS",
    "TOO_LARGE",
    "Endpoint",
    "LateLabels",
    "Message",
    "Predictions",
    "LabelledRows",
    "Scored",
    "decode",
    "encode",
    "is_loopback",
    "strict_json",
]
