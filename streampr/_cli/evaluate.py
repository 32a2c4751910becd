"""``streampr eval``: its options, and the way from them to results."""

from __future__ import annotations

import argparse
import os
from typing import Any

from .._errors import InputValueError
from . import export, output, reading
from .commands import add_command
from .results import Result

_EXAMPLES = """\
examples:
  streampr eval predictions.csv
  streampr eval scored/ --label fraud --score old --score new --by country --plot pr.png
  streampr eval scores.csv --labels truth.csv --id request_id
  streampr eval digits.parquet --label digit --multiclass
  streampr eval --qrels qrels.txt --run run.txt
  streampr eval --coco-truth instances.json --coco-results detections.json
"""


def register(subparsers: Any) -> None:
    about = "evaluate files of predictions, in constant memory"
    parser = add_command(subparsers, "eval", _run, about, _EXAMPLES)
    add = parser.add_argument
    reading.add_column_options(parser, "a column of scores; repeat it for several models or classes")
    add("--by", metavar="COL", help="give a result for each value of this column")
    add(
        "--multiclass",
        action="store_true",
        help="each score column is one class (assumed when the labels name them)",
    )
    add = parser.add_argument_group("ranking, in place of FILE").add_argument
    add("--qrels", metavar="FILE", help="relevance judgements in TREC's format")
    add("--run", dest="run_file", metavar="FILE", help="retrieved documents in TREC's format")
    add = parser.add_argument_group("detection, in place of FILE").add_argument
    add("--coco-truth", metavar="FILE", help="images, annotations and categories in COCO's JSON")
    add("--coco-results", metavar="FILE", help="scored boxes in COCO's JSON")
    group = output.add_options(parser)
    group.add_argument(
        "--save",
        metavar="STATE",
        help="save the counts, for show and merge; a folder with --by or several models",
    )
    reading.add_options(parser)


def _run(args: argparse.Namespace) -> int:
    ranking = [path for path in (args.qrels, args.run_file) if path is not None]
    boxes = [path for path in (args.coco_truth, args.coco_results) if path is not None]
    output.check(args, args.files + args.labels + ranking + boxes)
    if boxes or ranking:
        mode = "--coco-truth and --coco-results" if boxes else "--qrels and --run"
        if len(boxes or ranking) < 2 or args.files or (boxes and ranking):
            raise InputValueError(f"{mode} go together, and without other files")
        reading.refuse_options(args, mode, but="max_bins threshold cost_fp cost_fn curve" if boxes else "")
        results, folder = [_detect(args) if boxes else _rank(args)], False
    elif args.files:
        with reading.labelled(args) as roles:
            from .evaluation import evaluate

            folder = bool(roles.group) or (len(roles.scores) > 1 and not roles.classes)
            if args.save and os.path.exists(args.save) and os.path.isdir(args.save) != folder:
                kind = "folder, for a state a group or model" if folder else "file"
                raise InputValueError(f"--save is {args.save!r}: it must name a {kind}")
            results = evaluate(roles)
    else:
        raise InputValueError("name a FILE to evaluate, - for standard input, or --qrels and --run")
    if args.save:
        export.save_states(results, args.save, folder=folder)
    output.deliver(results, args)
    return 0


def _rank(args: argparse.Namespace) -> Result:
    reading.require_pyarrow()
    from .ranking import evaluate_run

    return evaluate_run(args.qrels, args.run_file, args.encoding, bool(args.save))


def _detect(args: argparse.Namespace) -> Result:
    from .detection import evaluate_boxes

    return evaluate_boxes(args.coco_truth, args.coco_results, args.encoding, args.max_bins)
