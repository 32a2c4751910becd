"""librdkafka's built-in cluster, in this process, with the faults that its C interface can give it."""

import ctypes
import json
from pathlib import Path

from ..support import need, unavailable

kafka = need("confluent_kafka")

_PACKAGE = Path(kafka.__file__).parent
_FOUND = [*_PACKAGE.parent.glob("confluent_kafka.libs/librdkafka*"), *_PACKAGE.glob(".dylibs/librdkafka*")]
_LIBRARY = ctypes.CDLL(str(_FOUND[0])) if _FOUND else unavailable("confluent_kafka's own librdkafka")


def _call(name, *args):
    function = getattr(_LIBRARY, f"rd_kafka_{name}")
    function.restype = ctypes.c_void_p
    return ctypes.c_void_p(function(*(each.encode() if isinstance(each, str) else each for each in args)))


class Cluster:
    """Two brokers, of which the first leads the four partitions of each of the topics p, l and r."""

    def __init__(self):
        settings = _call("conf_new")
        _call("conf_set", settings, "log_level", "0", None, ctypes.c_size_t(0))
        self._owner = _call("new", 0, settings, None, ctypes.c_size_t(0))
        self._cluster = _call("mock_cluster_new", self._owner, 2)
        self.address = ctypes.string_at(self.mock("cluster_bootstraps")).decode().split(",")[0]
        for topic in "plr":
            self.mock("topic_create", topic, 4, 1)
            for number in range(4):
                self.mock("partition_set_leader", topic, number, 1)
        self._producer = kafka.Producer(
            {"bootstrap.servers": self.address, "enable.idempotence": True, "log_level": 0}
        )
        self.config = (
            '[kafka]\npredictions = ["p"]\nlabels = ["l"]\nrows = ["r"]\n'
            f'[kafka.client]\nbootstrap.servers = "{self.address}"\n'
        )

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
