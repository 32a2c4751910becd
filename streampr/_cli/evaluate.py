"""``streampr eval``: its options, and the way from them to results."""

from __future__ import annotations

import argparse
import os
from typing import Any

from .._errors import InputValueError
from . import export, output, reading
from .results import Result

_EXAMPLES = """\
examples:
  streampr eval predictions.csv
  streampr eval scored/ --label fraud --score old --score new --by country --plot pr.png
  streampr eval scores.csv --labels truth.csv --id request_id
  streampr eval digits.parquet --label digit --multiclass
  streampr eval --qrels qrels.txt --run run.txt
"""
_TABLE_OPTIONS = (
    "label pos_label score weight by multiclass max_bins threshold curve "
    "separator decimal header_line no_quotes skip_bad_rows labels id same_order "
    "sheet predicted adaptive cost_fp cost_fn"
)


def register(subparsers: Any) -> None:
    about = "evaluate files of predictions, in constant memory"
    parser = subparsers.add_parser(
        "eval",
        help=about,
        description=about,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("files", nargs="*", metavar="FILE", help=reading.FILE_HELP)
    reading.add_column_options(parser, "a column of scores; repeat it for several models or classes")
    add("--by", metavar="COL", help="a result for each value of this column")
    add(
        "--multiclass",
        action="store_true",
        help="each score column is one class (assumed when the labels name them)",
    )
    add = parser.add_argument_group("ranking, in place of FILE").add_argument
    add("--qrels", metavar="FILE", help="relevance judgements in TREC's format")
    add("--run", dest="run_file", metavar="FILE", help="retrieved documents in TREC's format")
    group = output.add_options(parser)
    group.add_argument(
        "--save", metavar="STATE", help="write the state; with --by or several models, a folder of states"
    )
    reading.add_options(parser)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    ranking = [path for path in (args.qrels, args.run_file) if path is not None]
    output.check(args, args.files + args.labels + ranking)
    if ranking:
        results = [_rank(args)]
        folder = False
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
    if args.qrels is None or args.run_file is None or args.files:
        raise InputValueError("--qrels and --run go together, and without FILE")
    for name in _TABLE_OPTIONS.split():
        if getattr(args, name):
            raise InputValueError(f"--{name.replace('_', '-')} does not apply to --qrels and --run")
    reading.require_pyarrow()
    from .ranking import evaluate_run

    return evaluate_run(args.qrels, args.run_file, args.encoding)
