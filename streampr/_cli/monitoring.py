"""The commands ``serve``, ``backfill`` and ``demo``: their options."""

from __future__ import annotations

import argparse
from typing import Any

from .._errors import InputValueError
from .._optional import needs
from . import operations, reading
from .commands import add_command

_BACKFILL_EXAMPLES = """examples:
  streampr backfill scores.csv --db m.db --id order --score risk     predictions
  streampr backfill outcomes.csv --db m.db --id order --label fraud  their labels
  streampr backfill rows.csv --db m.db --score risk --label fraud    labelled rows

Loading the same files again changes nothing."""


def register(subparsers: Any) -> None:
    serve = add_command(subparsers, "serve", _serve, "run a monitor as an HTTP service, with a dashboard")
    serve.add_argument(
        "--db",
        required=True,
        metavar="DB",
        type=operations.database,
        help=f"{operations.DB_HELP}; created if it is missing",
    )
    _add_address(serve)
    operations.add_config(serve)
    serve.add_argument(
        "--read-only",
        action="store_true",
        help="answer queries only, from a backup or while another service writes",
    )

    about = "load predictions or labels from files into a monitor"
    backfill = add_command(subparsers, "backfill", _backfill, about, _BACKFILL_EXAMPLES)
    backfill.add_argument("files", nargs="+", metavar="FILE", help=reading.FILE_HELP)
    operations.add_target(backfill)
    backfill.add_argument("--id", metavar="COL", help="the column that joins labels to predictions")
    backfill.add_argument(
        "--score",
        action="append",
        metavar="COL",
        help="the column of scores; with --class, one for each class",
    )
    backfill.add_argument(
        "--class",
        action="append",
        dest="classes",
        metavar="NAME",
        help="a class of a multiclass model, as its labels spell it; repeat it in the order of --score",
    )
    backfill.add_argument("--label", metavar="COL", help="the column of labels")
    backfill.add_argument(
        "--pos-label",
        metavar="V",
        help="the positive label, by default the monitor's, or else 1, true or yes",
    )
    backfill.add_argument(
        "--time", metavar="COL", help="the column of times (default: found by its name, or now)"
    )
    backfill.add_argument("--weight", metavar="COL", help="the column of the labels' weights")
    backfill.add_argument(
        "--label-time", metavar="COL", help="the column of the labels' times; the latest label wins"
    )
    backfill.add_argument(
        "--task", metavar="NAME", help="what the models predict; labels join only models of the same task"
    )
    model = backfill.add_mutually_exclusive_group()
    model.add_argument("--model", metavar="NAME", help="the model that gave the scores (default: default)")
    model.add_argument("--model-column", metavar="COL", help="the column that names each row's model")
    backfill.add_argument(
        "--slice", action="append", default=[], metavar="COL", help="a column to slice by; may be repeated"
    )
    reading.add_options(backfill, times=True)

    demo = add_command(subparsers, "demo", _demo, "serve the dashboard on eight weeks of made-up data")
    _add_address(demo)
    operations.register(subparsers)


def _add_address(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to listen on; any but 127.0.0.1 or ::1 needs a token"
    )
    parser.add_argument("--port", type=int, default=8000, help="the port (default: 8000); 0 picks a free one")


def _serve(args: argparse.Namespace) -> int:
    with needs("streampr serve", extra="monitor"):
        from .._server import load_config, serve
    config = load_config(args.config)
    serve(args.db, args.host, args.port, config, config_path=args.config, read_only=args.read_only)
    return 0


def _backfill(args: argparse.Namespace) -> int:
    with needs("streampr backfill", extra="monitor"):
        from .._server import load_config
        from . import backfill, choose
    _check_backfill(args)
    config = load_config(args.config)
    with reading.opened(args.files, args) as reader:

        def column(option: str) -> str | None:
            name = getattr(args, option.replace("-", "_"))
            return name and reader.find(name, f"--{option}")

        recipe = backfill.Recipe(
            # Labelled rows need no ids, and a column that only looks like them could drop rows as repeats.
            id=column("id") or (None if args.score and args.label else choose.identifier(reader)),
            # Without classes, the last --score holds, as with any other option.
            scores=[reader.find(name, "--score") for name in (args.score or [])[0 if args.classes else -1 :]],
            classes=args.classes,
            label=column("label"),
            time=column("time")
            or (None if args.label_time else args.score and choose.time(reader, required=False)),
            weight=column("weight"),
            label_time=column("label-time"),
            task="default" if args.task is None else args.task,
            model_column=column("model-column"),
            # A slice is named as it was typed, so that files which spell its header differently agree.
            slices={name: reader.find(name, "--slice") for name in args.slice},
            model="default" if args.model is None else args.model,
            pos_label=args.pos_label,
        )
        if args.score and not recipe.time:
            reader.note("there is no column of times, so the rows count as of now: --time names one")
        into = backfill.into_database(args.db, config) if args.url is None else backfill.into_service(args)
        with into as target:
            totals = backfill.load(reader, recipe, target)
    for kind, total in totals.items():
        print(f"{kind}: {total['received']:,} read, {total['changed']:,} new or changed")
    return 0


def _check_backfill(args: argparse.Namespace) -> None:
    if not (args.score or args.label):
        raise InputValueError(
            "say what the files contain: --score for predictions, --label for labels, or both"
        )
    if not args.score and (args.time or args.model or args.model_column or args.slice):
        raise InputValueError(
            "a label takes its time, model and slices from its prediction: give them with --score"
        )
    if (args.weight or args.label_time) and not args.label:
        raise InputValueError("--weight is for labelled rows or labels, as is --label-time: give --label")
    if (args.task or args.label_time) and args.score and args.label and not args.id:
        raise InputValueError("--task and --label-time are for rows that join by id: give --id")
    if args.classes and args.pos_label is not None:
        raise InputValueError("--pos-label is for two classes, and does not go with --class")
    if args.classes and args.score and len(args.score) != len(args.classes):
        raise InputValueError("give one --score for each --class, in the same order")


def _demo(args: argparse.Namespace) -> int:
    with needs("streampr demo", extra="monitor"):
        from .._server import serve_demo
    serve_demo(args.host, args.port)
    return 0
