"""The config file: TOML in, checked settings out. An unknown key is an error, never ignored.

``[monitor]`` and ``[[alerts]]`` hold the keywords of ``Monitor`` and ``AlertRule``, which check them.
"""

from __future__ import annotations

import dataclasses
import inspect
import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FiniteFloat,
    PlainValidator,
    ValidationError,
    model_validator,
)

from .._wire import KINDS
from ..monitor import AlertRule, Monitor, duration, instant
from .guards import host_name

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TOKEN_VARIABLE = "STREAMPR_TOKEN"
MIN_TOKEN_LENGTH = 16


def _checked_keys(table: Any, known: Iterable[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise ValueError(f"it must be a table, not {table!r:.80}")
    for key in table.keys() - set(known):
        raise ValueError(f"{key!r:.80} is not a setting; there are {', '.join(known)}")
    return table


def _monitor_options(table: Any) -> dict[str, Any]:
    names = inspect.signature(Monitor).parameters
    return _checked_keys(table, [name for name in names if name not in ("path", "alerts", "read_only")])


def _as_value_error(check: Any) -> Any:
    """Pydantic adds the place to a ValueError only."""

    def checked(value: Any) -> Any:
        try:
            return check(value)
        except TypeError as error:
            raise ValueError(str(error)) from None

    return checked


def _alert_rule(table: Any) -> AlertRule:
    return AlertRule(**_checked_keys(table, [field.name for field in dataclasses.fields(AlertRule)]))


def _period(value: Any) -> tuple[float, float]:
    if not isinstance(value, list) or len(value) != 2:
        raise ValueError("it must be [start, end]")
    start, end = instant(value[0], "start"), instant(value[1], "end")
    if start >= end:
        raise ValueError("its start must come before its end")
    return start, end


def _window(text: str) -> str:
    duration(text, "the window")
    return text


def _host(text: str) -> str:
    if host_name(text) is None:
        raise ValueError(f"{text!r:.80} must be a name or name:port, with no scheme, path or wildcard")
    return text


def _topic(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", text):
        raise ValueError(f"{text!r:.80} is not the name of a topic")
    return text


def expand(text: str) -> str:
    """Replace each ``${NAME}`` by that environment variable, so that secrets can stay out of the file."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"the config file uses ${{{match[1]}}}, but that variable is not set")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", value, text)


def _flattened(table: Any, prefix: str = "") -> Any:
    """TOML reads the unquoted key ``bootstrap.servers`` as a table in a table."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat.update(
            _flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


Seconds = Annotated[int, PlainValidator(_as_value_error(lambda value: duration(value, "the duration")))]
Topics = list[Annotated[str, AfterValidator(_topic)]]


class Section(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True, arbitrary_types_allowed=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        return _checked_keys(table, cls.model_fields)


class ServerSection(Section):
    token_file: str | None = None
    allowed_hosts: list[Annotated[str, AfterValidator(_host)]] = []
    check_every: Seconds = 60


class ModelSection(Section):
    threshold: FiniteFloat | None = None
    reference: Annotated[tuple[float, float], PlainValidator(_as_value_error(_period))] | None = None
    reference_model: str | None = None


class MetricsSection(Section):
    windows: list[Annotated[str, AfterValidator(_window)]] | None = None
    worst_slices: int = Field(default=20, ge=0)


class WebhookSection(Section):
    url: str
    headers: dict[str, str] = {}


class KafkaSection(Section):
    predictions: Topics = []
    labels: Topics = []
    rows: Topics = []
    client: Annotated[dict[str, str | int | float | bool], BeforeValidator(_flattened)]

    @model_validator(mode="after")
    def _check(self) -> KafkaSection:
        topics = [topic for kind in KINDS for topic in getattr(self, kind)]
        if not topics or len(set(topics)) < len(topics):
            raise ValueError("name at least one topic under predictions, labels or rows, and none twice")
        if "bootstrap.servers" not in self.client:
            raise ValueError("[kafka.client] needs bootstrap.servers")
        return self


class Config(Section):
    monitor: Annotated[dict[str, Any], PlainValidator(_monitor_options)] = {}
    server: ServerSection = ServerSection()
    models: dict[str, ModelSection] = {}
    alerts: list[Annotated[Any, PlainValidator(_as_value_error(_alert_rule))]] = []
    metrics: MetricsSection = MetricsSection()
    webhook: WebhookSection | None = None
    kafka: KafkaSection | None = None

    def model(self, name: str) -> ModelSection:
        return self.models.get(name) or ModelSection()

    def token(self) -> str | None:
        """The token in ``token_file``, or else in the environment."""
        path = self.server.token_file
        token = Path(path).read_text("utf-8-sig") if path else os.environ.get(TOKEN_VARIABLE)
        if token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token := token.strip()):
            raise ValueError(
                f"the token in {path or TOKEN_VARIABLE} must have at least {MIN_TOKEN_LENGTH} ASCII "
                "characters and no spaces; `openssl rand -hex 24` makes one"
            )
        return token

    def open_monitor(self, path: str | None) -> Monitor:
        """The monitor at ``path``, with each model's deployed threshold added to its pins."""
        monitor = Monitor(path, alerts=self.alerts, **self.monitor)
        pins = set(monitor.options["pinned_thresholds"])
        deployed = {model.threshold for model in self.models.values() if model.threshold is not None}
        if deployed <= pins:
            return monitor
        monitor.close()
        options = {**self.monitor, "pinned_thresholds": sorted(pins | deployed)}
        return Monitor(path, alerts=self.alerts, **options)


def load_config(path: str | None) -> Config:
    if path is None:
        return Config()
    try:
        table = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{path} is not a TOML file in UTF-8: {error}") from None
    server = table.get("server")
    if isinstance(server, dict) and isinstance(server.get("token_file"), str):
        server["token_file"] = str(Path(path).parent / server["token_file"])
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f" #{part + 1}" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        reason = fault["msg"].removeprefix("Value error, ")
        raise ValueError(": ".join(filter(None, [path, place.removeprefix("."), reason]))) from None
