"""A plain PyTorch loop that finds the eights among scikit-learn's digits, on one process or several.

python examples/train_torch.py
torchrun --nproc-per-node 2 examples/train_torch.py
"""

import os

import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from sklearn.metrics import average_precision_score
from torchmetrics import Accuracy, F1Score, MetricCollection, Precision, Recall

from streampr import PRAccumulator
from streampr.torch import AUROC, AveragePrecision, RecallAtFixedPrecision, all_reduce

EPOCHS, BATCH, TRAIN_ROWS = 5, 32, 1200

rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
digits = load_digits()
images, eights = torch.tensor(digits.data / 16, dtype=torch.float32), torch.tensor(digits.target == 8)
torch.manual_seed(0)
model = network = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 1))
if ranks > 1:
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
# streampr's metrics share one histogram. Those from torchmetrics keep only four counts.
curves = {
    "AP": AveragePrecision("binary"),
    "AUROC": AUROC("binary"),
    "recall@90%": RecallAtFixedPrecision("binary", min_precision=0.9),
}
at_half = {"F1": F1Score, "precision": Precision, "recall": Recall, "accuracy": Accuracy}
metrics = MetricCollection({**curves, **{name: make("binary") for name, make in at_half.items()}})

for epoch in range(1, EPOCHS + 1):
    metrics.reset()
    for rows in torch.randperm(TRAIN_ROWS)[: TRAIN_ROWS // ranks * ranks][rank::ranks].split(BATCH):
        logits = model(images[rows])[:, 0]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, eights[rows].float()).backward()
        optimizer.step()
        metrics.update(logits.sigmoid(), eights[rows])
    values = metrics.compute()  # on every rank, since it merges their rows
    values["recall@90%"], _threshold = values["recall@90%"]
    if rank == 0:
        print(f"epoch {epoch}:", ", ".join(f"{name} {value:.3f}" for name, value in values.items()))

# The same without a Metric. Shares may be uneven, so no row has to be repeated or dropped.
with torch.no_grad():
    labels, logits = eights[TRAIN_ROWS:], network(images[TRAIN_ROWS:])[:, 0]
mine = PRAccumulator()
mine.update(labels[rank::ranks], logits[rank::ranks])
test = all_reduce(mine)
if rank == 0:
    print(f"streampr AP:     {test.average_precision():.10f}")
    print(f"scikit-learn AP: {average_precision_score(labels, logits.double()):.10f}")
if ranks > 1:
    dist.destroy_process_group()
