"""Three real gloo ranks on the loopback interface, started once. rank.py is what they run."""

import pickle

import pytest

from streampr import PRAccumulator
from tests.support import need

torch = need("torch")
need("torchmetrics")

from streampr.torch import _distributed, all_reduce  # noqa: E402
from tests.torch_metrics.launch import launch  # noqa: E402
from tests.torch_metrics.rank import (  # noqa: E402
    NAMES,
    RANKS,
    SHARES,
    B,
    fed,
    groups_and_pairs,
    play,
    queries_and_boxes,
    rows,
    team,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*so many rows share bins")  # they have only 64

FIVE_SIXTHS = pytest.approx(5 / 6)
BINARY = "BinaryAveragePrecision"


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    log = launch(play, RANKS, folder)

    def results(scene, ranks=range(RANKS)):
        paths = [folder / f"{scene}-{rank}" for rank in ranks]
        assert all(path.exists() for path in paths), log
        return [pickle.loads(path.read_bytes()) for path in paths]

    return results


@pytest.mark.parametrize("name", NAMES)
def test_uneven_and_empty_ranks_give_the_bytes_of_one_process(played, name):
    whole = fed(name)
    assert not whole.accumulator.is_exact
    for share, results in zip(SHARES, played("uneven"), strict=True):
        value, synced, reduced, local = results[name]
        torch.testing.assert_close(value, whole.compute(), rtol=0, atol=0)
        assert synced == reduced.to_bytes() == whole.accumulator.to_bytes()
        assert local == fed(name, share).accumulator


def test_groups_pairs_and_adaptive_bins_merge(played):
    groups, pair = groups_and_pairs(slice(None))
    exact = PRAccumulator()
    exact.update(*rows("Binary")[::-1])
    results = played("other_classes")
    for merged_groups, merged_pair, adaptive, value in results:
        assert merged_groups == groups and merged_pair.compare("old", "new") == pair.compare("old", "new")
        lower, upper = adaptive.average_precision_bounds()
        assert adaptive.adaptive and lower <= exact.average_precision() <= upper
        assert value == results[0][3] == pytest.approx(adaptive.average_precision())


def test_queries_that_span_ranks_and_a_rank_without_images(played):
    expected = queries_and_boxes(slice(None))
    assert all(0 < value < 1 for value in expected)
    assert played("other_tasks") == [pytest.approx(expected)] * RANKS


def test_ranks_without_new_rows_still_sync(played):
    assert played("only_one_rank_updates") == [[FIVE_SIXTHS, 0.5]] * RANKS


def test_a_bad_cpu_batch_raises_on_its_rank_only(played):
    errors, values = zip(*played("bad_cpu_batch"), strict=True)
    assert errors[0] is errors[2] is None and "preds is NaN" in errors[1]
    assert values == (FIVE_SIXTHS,) * RANKS


def test_a_dropped_device_batch_raises_on_every_rank_once(played):
    for rank, (error, value, reduce_error, positives) in enumerate(played("bad_device_batch")):
        for message in (error, reduce_error):
            assert message.startswith(f"ValueError: {'' if rank == 1 else 'rank 1 failed: '}update 1 on")
        assert value == FIVE_SIXTHS and positives == 4


def test_a_synced_step_fails_or_counts_on_all_ranks(played):
    for error, step, counted in played("synced_steps"):
        assert "preds is NaN" in error and step == FIVE_SIXTHS and counted == 1


def test_steps_and_unsynced_metrics_stay_local(played):
    assert played("unsynced") == [(1, 1), (1, 1), (FIVE_SIXTHS, FIVE_SIXTHS)]


def test_ranks_that_disagree_all_raise(played):
    for pins, kind in played("mismatches"):
        assert "different pinned_thresholds" in pins and "acc is a NoneType" in kind


def test_a_subgroup(played):
    expected = fed(BINARY, slice(0, 1000))
    expected.merge_state(fed(BINARY, slice(2000, 3000)))
    first, outsider, last = played("subgroup")
    assert first == last == (expected.accumulator, expected.compute().item())
    assert "not in the group" in outsider[0]


def test_one_small_tensor_crosses_the_wire(played):
    for ((dtype, size),) in played("wire"):
        assert dtype == torch.uint8 and size < 1000


def test_a_collection_syncs_once_for_the_members_that_share_on_every_rank(played):
    whole = team()
    expected = [(whole(*rows("Binary")), 1)]
    whole["BinaryAUROC"].update(*B)
    expected += [(whole.compute(), 2), (team()(*B), 1)]
    assert played("one_sync") == [expected] * RANKS


def test_a_checkpoint_inside_sync_context_holds_all_ranks(played):
    assert played("wrapped_model") == [fed(BINARY).accumulator.to_bytes()] * RANKS


def test_lightning_logs_the_value_of_all_its_uneven_ranks(played):
    need("lightning")
    assert played("lightning_ddp") == [fed(BINARY).compute().item()] * RANKS


def test_a_rank_that_dies_of_bad_input_leaves_no_one_waiting(played):
    for error in played("a_rank_dies", ranks=[0, 2]):
        assert isinstance(error, str) and "timed out" not in error.lower()


def test_without_a_process_group_all_reduce_copies():
    acc = fed(BINARY).accumulator
    assert all_reduce(acc) == acc and all_reduce(acc) is not acc
    with pytest.raises(TypeError, match=r"\.accumulator"):
        all_reduce(fed(BINARY))
    assert all_reduce(PRAccumulator()) == PRAccumulator()


@pytest.mark.parametrize(
    ("config", "metric_device", "expected"),
    [
        ("cpu:gloo,cuda:gloo", "cuda:1", "cpu"),
        ("cpu:gloo,cuda:nccl", "cuda:1", "cpu"),
        ("cuda:nccl", "cuda:1", "cuda:1"),
        ("cuda:nccl", "cpu", "cuda"),
    ],
)
def test_the_state_travels_on_a_device_that_the_backend_takes(monkeypatch, config, metric_device, expected):
    monkeypatch.setattr(torch.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda group: config)
    assert _distributed._wire_device(None, torch.device(metric_device)) == torch.device(expected)
