"""Runs a module with another build of the kernel: python -m tests.native.launch LIBRARY MODULE [ARGUMENTS]"""

import importlib.util
import runpy
import sys

_, library, *sys.argv = sys.argv
spec = importlib.util.spec_from_file_location("streampr._kernel", library)
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
