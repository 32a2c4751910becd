"""Train a tiny BERT with Hugging Face's Trainer, and keep the checkpoint with the best average precision.

The model is built from a config and the data is synthetic, so nothing is downloaded.
Needs transformers, accelerate and torch.
"""

import tempfile

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments, set_seed

from streampr.huggingface import AveragePrecision

set_seed(0)
rows = [{"input_ids": tokens, "labels": int(7 in tokens)} for tokens in torch.randint(1, 30, (1000, 6))]
config = BertConfig(
    vocab_size=30, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
)

metric = AveragePrecision()
with tempfile.TemporaryDirectory() as folder:
    arguments = TrainingArguments(
        folder,
        batch_eval_metrics=True,  # evaluate batch by batch, without keeping the logits
        eval_strategy="epoch",
        save_strategy="epoch",
        metric_for_best_model="average_precision",
        load_best_model_at_end=True,
        learning_rate=1e-2,
        per_device_train_batch_size=32,
        per_device_eval_batch_size=64,
        report_to=[],
    )
    trainer = Trainer(
        BertForSequenceClassification(config),
        arguments,
        train_dataset=rows[:800],
        eval_dataset=rows[800:],
        compute_metrics=metric,
    )
    trainer.train()
    print("average precision:", trainer.evaluate()["eval_average_precision"])
print(metric.accumulator.best_threshold())  # the threshold is in log-odds
