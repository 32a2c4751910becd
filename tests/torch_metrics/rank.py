"""One of three gloo ranks. It plays every scene, and leaves what came of each in a file."""

import contextlib
import os
import pickle
import re

import torch
import torch.distributed as dist
from torchmetrics import MetricCollection
from torchmetrics.utilities.distributed import gather_all_tensors

import streampr
import streampr.torch as metrics
from streampr.torch import BinaryAveragePrecision, all_reduce
from tests.torch_metrics.simulated import Simulator

lightning = None
with contextlib.suppress(ImportError):
    import lightning

RANKS = 3
#: Rank 1 gets nothing, and the others differ in their level.
SHARES = (slice(0, 2950), slice(0, 0), slice(2950, 3000))
B = torch.tensor([0.9, 0.6, 0.3]), torch.tensor([1, 0, 1])
BAD = torch.tensor([torch.nan, 0.6, 0.3]), B[1]
NAMES = [name for name in metrics.__all__ if re.match("(Binary|Multi).*(AveragePrecision|Curve|AUROC)", name)]


def rows(name, n=3000):
    generator = torch.Generator().manual_seed(0)
    preds = torch.rand((n,) if name.startswith("Binary") else (n, 3), generator=generator)
    if name.startswith("Multiclass"):
        return preds, torch.randint(0, 3, (n,), generator=generator)
    return preds, (torch.rand(preds.shape, generator=generator) < preds).long()


def fed(name, share=slice(None), n=3000, **options):
    metric = getattr(metrics, name)(*(() if name.startswith("Binary") else (3,)), max_bins=64, **options)
    preds, target = (tensor[share] for tensor in rows(name, n))
    if len(preds):
        metric.update(preds, target)
    return metric


def outcome(work):
    try:
        return work()
    except (ValueError, TypeError) as error:
        return f"{'ValueError' if isinstance(error, ValueError) else 'TypeError'}: {error}"


def uneven(rank):
    results = {}
    for name in NAMES:
        metric = fed(name, SHARES[rank])
        with metric.sync_context():
            merged = metric.accumulator.to_bytes()
        results[name] = metric.compute(), merged, all_reduce(metric.accumulator), metric.accumulator
    return results


def only_one_rank_updates(rank):
    collection, values = MetricCollection({"ap": BinaryAveragePrecision(compute_with_cache=True)}), []
    for batch in (B, (torch.tensor([0.95]), torch.tensor([0]))):
        if rank == 0:
            collection.update(*batch)
        values.append(collection.compute()["ap"].item())
    return values


def bad_cpu_batch(rank):
    metric = BinaryAveragePrecision()
    return outcome(lambda: metric.update(*(BAD if rank == 1 else B))), metric.compute().item()


def bad_device_batch(rank):
    with Simulator():
        metric, acc = BinaryAveragePrecision(), streampr.PRAccumulator()
        preds, target = (tensor.to("meta") for tensor in (BAD if rank == 1 else B))
        metric.update(preds, target)
        acc.update(target, preds)
        works = [lambda: metric.compute().item()] * 2 + [lambda: all_reduce(acc).n_positive] * 2
        return [outcome(work) for work in works]


def synced_steps(rank):
    metric = BinaryAveragePrecision(dist_sync_on_step=True)
    failed = outcome(lambda: metric(*(BAD if rank == 2 else B)))
    step = metric(*(tensor[rank : rank + 1] for tensor in B)).item()
    return failed, step, metric.accumulator.n_positive + metric.accumulator.n_negative


def groups_and_pairs(share):
    preds, target = (tensor[share] for tensor in rows("Binary"))
    groups, pair = streampr.GroupedPRAccumulator(max_bins=64), streampr.PairedPRAccumulator(["old", "new"])
    units = torch.arange(3000)[share] // 7
    groups.update(target, preds, group=units // 100)
    pair.update(target, {"old": preds.round(decimals=1), "new": preds}, unit=units)
    return groups, pair


def other_classes(rank):
    adaptive = fed("BinaryAveragePrecision", SHARES[rank], adaptive=True)
    return (
        *map(all_reduce, groups_and_pairs(SHARES[rank])),
        all_reduce(adaptive.accumulator),
        adaptive.compute(),
    )


def queries_and_boxes(share):
    """Every query has rows in each share that is not empty. An image stands for 50 rows."""
    preds, target = (tensor[share] for tensor in rows("Binary"))
    retrieval, detection = metrics.RetrievalMAP(), metrics.MeanAveragePrecision()
    if len(preds):
        retrieval.update(preds, target, torch.arange(3000)[share] % 7)
        box, label = torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([0])
        found = [
            {"boxes": box + 6 * (1 - hit), "scores": score[None], "labels": label}
            for score, hit in zip(preds[::50], target[::50], strict=True)
        ]
        detection.update(found, [{"boxes": box, "labels": label}] * len(found))
    return retrieval.compute().item(), detection.compute()["map"].item()


def other_tasks(rank):
    return queries_and_boxes(SHARES[rank])


def unsynced(rank):
    metric = BinaryAveragePrecision(sync_on_compute=False)
    return metric(*(tensor[: rank + 1] for tensor in B)).item(), metric.compute().item()


def mismatches(rank):
    pinned = streampr.PRAccumulator(pinned_thresholds=[0.5] * (rank == 2))
    return outcome(lambda: all_reduce(pinned)), outcome(lambda: all_reduce(None if rank == 1 else pinned))


def subgroup(rank):
    group = dist.new_group([0, 2])
    metric = fed("BinaryAveragePrecision", slice(rank * 1000, rank * 1000 + 1000), process_group=group)
    merged = outcome(lambda: all_reduce(metric.accumulator, group))
    return merged, None if rank == 1 else metric.compute().item()


def wire(rank):
    sent = []

    def gather(tensor, group):
        sent.append((tensor.dtype, tensor.numel()))
        return gather_all_tensors(tensor, group)

    fed("BinaryAveragePrecision", n=300_000, dist_sync_fn=gather).compute()
    return sent


def team(**options):
    members = [
        BinaryAveragePrecision(**options),
        metrics.BinaryAUROC(**options),
        metrics.BinaryEER(**options),
    ]
    return MetricCollection(members)


def one_sync(rank):
    """Rank 1 has no rows, and so no compute groups. Later only rank 2 has a member with rows of its own."""
    syncs, results = [], []

    def gather(tensor, group):
        syncs.append(tensor)
        return gather_all_tensors(tensor, group)

    def note(values):
        results.append(({name: value.item() for name, value in values.items()}, len(syncs)))
        syncs.clear()

    collection = team(dist_sync_fn=gather)
    if rank != 1:
        (collection if rank else collection.update)(*(tensor[SHARES[rank]] for tensor in rows("Binary")))
    note(collection.compute())
    if rank == 2:
        collection["BinaryAUROC"].update(*B)
    note(collection.compute())
    note(team(dist_sync_fn=gather, dist_sync_on_step=True)(*(tensor[rank : rank + 1] for tensor in B)))
    return results


def wrapped_model(rank):
    model = torch.nn.Linear(1, 1)
    model.ap = fed("BinaryAveragePrecision", SHARES[rank])
    model.ap.persistent(True)
    torch.nn.parallel.DistributedDataParallel(model)(torch.ones(1)).backward()
    with model.ap.sync_context():
        return model.state_dict()["ap.accumulator"].numpy().tobytes()


def lightning_ddp(rank):
    if lightning is None:
        return None

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.ap = BinaryAveragePrecision(max_bins=64)

        def validation_step(self, batch):
            self.ap.update(*batch)
            self.log("ap", self.ap)

    # Lightning finds the process group started, and so opens no address of its own.
    os.environ["MASTER_PORT"] = "0"
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp",
        logger=False,
        enable_progress_bar=False,
        use_distributed_sampler=False,
    )
    share = [slice(0, 2000), slice(2000, 2010), slice(2010, 3000)][rank]
    batches = list(zip(*(tensor[share].split(256) for tensor in rows("Binary")), strict=True))
    return trainer.validate(Model(), torch.utils.data.DataLoader(batches, batch_size=None))[0]["ap"]


def a_rank_dies(rank):
    metric = BinaryAveragePrecision()
    metric.update(*(BAD if rank == 1 else B))
    try:
        return metric.compute()
    except RuntimeError as error:
        return str(error)


SCENES = [uneven, only_one_rank_updates, bad_cpu_batch, bad_device_batch, synced_steps, unsynced]
SCENES += [
    mismatches,
    subgroup,
    wire,
    one_sync,
    other_classes,
    other_tasks,
    wrapped_model,
    lightning_ddp,
    a_rank_dies,
]


def play(rank, folder):
    for scene in SCENES:
        dist.barrier()
        (folder / f"{scene.__name__}-{rank}").write_bytes(pickle.dumps(scene(rank)))
