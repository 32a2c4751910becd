"""The names that load on first use behave like the others."""

import subprocess
import sys

from tests.support import ROOT

CHECK = """
import sys, streampr
assert "streampr._accumulators.ranking" not in sys.modules
assert set(streampr.__all__) <= set(dir(streampr)) and not hasattr(streampr, "Nothing")
assert streampr.load(sys.argv[1]).n_queries == 2
from streampr import *
assert RankingAccumulator is streampr.RankingAccumulator
assert not {"sklearn", "matplotlib", "scipy"} & set(sys.modules)
"""


def test_in_a_fresh_process():
    subprocess.run([sys.executable, "-c", CHECK, ROOT / "tests" / "fixtures" / "ranking-v1.spr"], check=True)
