"""Spark's own daemon of Python workers, with the slow imports done before it forks them.

Spark ends a worker after every failed task, and its zip of pyspark has no bytecode.
"""

import importlib
import runpy
import sys

sys.path[:] = [path for path in sys.path if not path.endswith(("pyspark.zip", "src.zip", ".jar"))]
for name in ("pandas", "pyarrow.compute", "pyspark.worker", "pyspark.ml.linalg"):
    importlib.import_module(name)
runpy.run_module("pyspark.daemon", run_name="__main__")
