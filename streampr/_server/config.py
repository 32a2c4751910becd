"""The config file: TOML in, checked settings out. An unknown key is an error, never ignored.

``[monitor]`` and ``[[alerts]]`` hold the keywords of ``Monitor`` and ``AlertRule``, which check them.
"""

from __future__ import annotations

import dataclasses
import inspect
import math
import os
import re
import sys
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from urllib.parse import urlsplit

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

from .._errors import InputValueError
from .._input import checked_pins
from .._wire import KINDS
from ..monitor import AlertRule, Feed, Monitor, duration, instant

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TOKEN_VARIABLE = "STREAMPR_TOKEN"
READ_TOKEN_VARIABLE = "STREAMPR_READ_TOKEN"
MIN_TOKEN_LENGTH = 16

_AUTHORITY = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::\d{1,5})?")


class Tokens(NamedTuple):
    full: str | None
    reading: str | None


def host_name(authority: str) -> str | None:
    """The name or address in ``name:port``, or None if it is not of that form."""
    match = _AUTHORITY.fullmatch(authority.lower())
    return (match["v6"] or match["name"].removesuffix(".")) if match else None


def _token(path: str | None, variable: str) -> str | None:
    token = Path(path).read_text("utf-8-sig", "replace") if path else os.environ.get(variable)
    if token is not None and not re.fullmatch(f"[!-~]{{{MIN_TOKEN_LENGTH},}}", token := token.strip()):
        raise InputValueError(
            f"the token in {path or variable} must have at least {MIN_TOKEN_LENGTH} ASCII "
            "characters and no spaces; `openssl rand -hex 24` makes one"
        )
    return token


def _checked_keys(table: Any, known: Iterable[str]) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputValueError(f"it must be a table, not {table!r:.80}")
    for key in table.keys() - set(known):
        raise InputValueError(f"{key!r:.80} is not a setting; there are {', '.join(known)}")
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
            raise InputValueError(str(error)) from None

    return checked


def _alert_rule(table: Any) -> AlertRule:
    return AlertRule(**_checked_keys(table, [field.name for field in dataclasses.fields(AlertRule)]))


def _period(value: Any) -> tuple[float, float]:
    if not isinstance(value, list) or len(value) != 2:
        raise InputValueError("it must be [start, end]")
    start, end = instant(value[0], "start"), instant(value[1], "end")
    if start >= end:
        raise InputValueError("its start must come before its end")
    return start, end


def _window(text: str) -> str:
    duration(text, "the window")
    return text


def _host(text: str) -> str:
    if host_name(text) is None:
        raise InputValueError(f"{text!r:.80} must be a name or name:port, with no scheme, path or wildcard")
    return text


def _public_url(text: str) -> str:
    parts = urlsplit(text)
    if parts.scheme not in ("http", "https") or not host_name(parts.netloc) or re.search(r"[\s?#<>]", text):
        raise InputValueError("it must be http:// or https://, a host, and at most a path")
    return text.rstrip("/")


def _topic(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", text):
        raise InputValueError(f"{text!r:.80} is not the name of a topic")
    return text


def expand(text: str) -> str:
    """Replace each ``${NAME}`` by that environment variable, so that secrets can stay out of the file."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise InputValueError(f"the config file uses ${{{match[1]}}}, but that variable is not set")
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
    read_token_file: str | None = None
    allowed_hosts: list[Annotated[str, AfterValidator(_host)]] = []
    public_url: Annotated[str, AfterValidator(_public_url)] | None = None
    check_every: Seconds = 60
    allow_destructive: bool = False

    def url(self, address: str) -> str:
        """Where people find a service that listens at ``address``."""
        name = host_name(self.allowed_hosts[0]) if self.allowed_hosts else None
        anywhere = r"//(0\.0\.0\.0|\[::\]):"
        return self.public_url or re.sub(
            anywhere, f"//{name if name and ':' not in name else 'localhost'}:", address
        )

    @property
    def hosts(self) -> list[str]:
        """The names, beside loopback, by which the service is known."""
        public = [urlsplit(self.public_url).netloc] if self.public_url else []
        return [host.lower() for host in (*self.allowed_hosts, *public)]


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
    format: Literal["event", "text"] = "event"


class KafkaSection(Section):
    predictions: Topics = []
    labels: Topics = []
    rows: Topics = []
    states: Topics = []
    client: Annotated[dict[str, str | int | float | bool], BeforeValidator(_flattened)]

    def topics(self) -> list[tuple[str, str]]:
        """Each topic, with its kind of message."""
        return [(topic, kind) for kind in KINDS for topic in getattr(self, kind)]

    @model_validator(mode="after")
    def _check(self) -> KafkaSection:
        topics = [topic for topic, _ in self.topics()]
        if not topics or len(set(topics)) < len(topics):
            raise InputValueError(
                "name at least one topic under predictions, labels, rows or states, and none twice"
            )
        if "bootstrap.servers" not in self.client:
            raise InputValueError("[kafka.client] needs bootstrap.servers")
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
        return _token(self.server.token_file, TOKEN_VARIABLE)

    def tokens(self, exposed: bool, read_only: bool) -> Tokens:
        """Both tokens, if they are enough for a service that other machines can or cannot reach."""
        tokens = Tokens(self.token(), _token(self.server.read_token_file, READ_TOKEN_VARIABLE))
        if tokens.reading and tokens.reading == tokens.full:
            raise InputValueError("the read-only token must differ from the full token")
        if not tokens.full and (not read_only if tokens.reading else exposed):
            why = "there is a read-only token" if tokens.reading else "other machines can reach this --host"
            raise InputValueError(
                f"{why}, so the service needs a token: set {TOKEN_VARIABLE}, "
                "or token_file in the [server] table of the config file"
            )
        return tokens

    def windows(self, pane: int) -> dict[str, int]:
        """The seconds in each window of the metrics, rounded up to whole panes."""
        names = ("1d", "7d", "30d") if self.metrics.windows is None else self.metrics.windows
        return {name: math.ceil(duration(name, "window") / pane) * pane for name in names}

    def check_panes(self, pane: int) -> None:
        if duration(self.monitor.get("pane", pane), "pane") != pane:
            raise InputValueError(
                f"the database has panes of {pane} s, which pane in [monitor] cannot change"
            )
        for name in self.metrics.windows or ():
            if duration(name, "window") % pane:
                raise InputValueError(
                    f"the window {name} in [metrics] is not a whole number of panes of {pane} s"
                )
        for name, model in self.models.items():
            if model.reference and any(edge % pane for edge in model.reference):
                raise InputValueError(
                    f"the reference of the model {name!r} must start and end on pane boundaries"
                )

    def open_monitor(self, database: str | None, read_only: bool = False) -> Monitor:
        if read_only:  # the options are the writer's to set
            return Monitor(database, alerts=self.alerts, read_only=True)
        with ExitStack() as undo:
            monitor = undo.enter_context(Monitor(database, alerts=self.alerts, **self.monitor))
            if not self._deployed() <= set(monitor.options["pinned_thresholds"]):
                self.reconfigure(monitor)
            undo.pop_all()
        return monitor

    def reconfigure(self, monitor: Monitor) -> None:
        """Give it these options and rules, with each model's deployed threshold added to its pins."""
        pins = checked_pins(self.monitor.get("pinned_thresholds", monitor.options["pinned_thresholds"]))
        options = {**self.monitor, "pinned_thresholds": sorted(self._deployed().union(pins))}
        Feed(monitor).reconfigure(alerts=self.alerts, **options)

    def _deployed(self) -> set[float]:
        return {model.threshold for model in self.models.values() if model.threshold is not None}


def load_config(path: str | None) -> Config:
    if path is None:
        return Config()
    try:
        table = tomllib.loads(Path(path).read_text("utf-8-sig"))
    except ValueError as error:
        raise InputValueError(f"{path} is not a TOML file in UTF-8: {error}") from None
    server = table.get("server")
    for key in ("token_file", "read_token_file"):
        if isinstance(server, dict) and isinstance(server.get(key), str):
            server[key] = str(Path(path).parent / server[key])
    try:
        return Config.model_validate(table)
    except ValidationError as error:
        fault = error.errors()[0]
        place = "".join(f" #{part + 1}" if isinstance(part, int) else f".{part}" for part in fault["loc"])
        reason = fault["msg"].removeprefix("Value error, ")
        raise InputValueError(": ".join(filter(None, [path, place.removeprefix("."), reason]))) from None
