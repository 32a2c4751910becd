"""librdkafka's built-in cluster, in this process, with the faults that its C interface can give it."""

import ctypes
import json
from pathlib import Path

from ..support import need, unavailable

kafka = need("confluent_kafka")

_PACKAGE = Path(kafka.__file__).parent
_FOUND = [*_PACKAGE.parent.glob("confluent_kafka.libs/librdkafka*"), *_PACKAGE.glob(".dylibs/librdkafka*")]
_LIBRARY = ctypes.CDLL(str(_FOUND[0])) if _FOUND else unavailable("confluent_kafka's own librdkafka")
_KINDS = {"p": "predictions", "l": "labels", "r": "rows"}
#: librdkafka's pauses, which by default are up to seconds.
_HASTE = {"reconnect.backoff.ms": 20, "reconnect.backoff.max.ms": 200, "retry.backoff.ms": 10}
_CONSUMERS_HASTE = {"fetch.wait.max.ms": 20, "fetch.error.backoff.ms": 50}


def _call(name, *args):
    function = getattr(_LIBRARY, f"rd_kafka_{name}")
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*(each.encode() if isinstance(each, str) else each for each in args)))


class Cluster:
    """The first broker leads the four partitions of each topic. A call of ``mock`` may take a second."""

    def __init__(self, topics="plr", brokers=1):
        settings = _call("conf_new")
        _call("conf_set", settings, "log_level", "0", None, ctypes.c_size_t(0))
        self._owner = _call("new", 0, settings, None, ctypes.c_size_t(0))
        self._cluster = _call("mock_cluster_new", self._owner, brokers)
        self.address = ctypes.string_at(self.mock("cluster_bootstraps")).decode().split(",")[0]
        for topic in topics:
            self.mock("topic_create", topic, 4, 1)
            for number in range(4 if brokers > 1 else 0):
                self.mock("partition_set_leader", topic, number, 1)
        self._producer = kafka.Producer(
            {"bootstrap.servers": self.address, "max.in.flight": 1, "log_level": 0, **_HASTE}
        )
        client = {"bootstrap.servers": self.address, **_HASTE, **_CONSUMERS_HASTE}
        lines = ["[kafka]", *(f"{_KINDS[topic]} = [{topic!r}]" for topic in topics), "[kafka.client]"]
        self.config = "\n".join([*lines, *(f"{key!r} = {value!r}" for key, value in client.items()), ""])

    def mock(self, name, *args):
        return _call(f"mock_{name}", self._cluster, *args)

    def send(self, topic, messages, **options):
        for number, message in enumerate(messages):
            value = json.dumps(message) if isinstance(message, dict) else message
            self._producer.produce(topic, value, **{"partition": number % 4, **options})
        assert self._producer.flush(30) == 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        del self._producer
        self.mock("cluster_destroy")
        _call("destroy", self._owner)
