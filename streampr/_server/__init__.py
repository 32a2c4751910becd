"""The monitoring service: HTTP routes, dashboard, Prometheus metrics, webhook and Kafka."""

from .config import TOKEN_VARIABLE, Config, load_config
from .demo import serve_demo
from .intake import apply
from .run import serve

__all__ = ["TOKEN_VARIABLE", "Config", "apply", "load_config", "serve", "serve_demo"]
