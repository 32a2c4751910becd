"""What runs on the workers of a cluster, apart from what only the driver needs to import."""

__all__ = ["partition", "spark_tasks"]
