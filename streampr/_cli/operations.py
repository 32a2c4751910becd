"""The commands that look after a monitor, in its database or through its running service."""

from __future__ import annotations

import argparse
import os
import re
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from .._errors import InputValueError
from .._optional import needs
from . import reading
from .commands import add_command
from .console import table

DB_HELP = "the SQLite file, or postgresql://HOST/NAME"
URL_HELP = "a running service, such as http://127.0.0.1:8000"
_IDS_AT_ONCE = 10_000


def database(name: str) -> str:
    if not name:
        raise argparse.ArgumentTypeError(f"it is empty: give {DB_HELP}")
    return name


def add_target(parser: argparse.ArgumentParser) -> None:
    target = parser.add_mutually_exclusive_group(required=True)
    target.add_argument("--db", metavar="DB", type=database, help=DB_HELP)
    target.add_argument("--url", help=URL_HELP)
    add_config(parser)


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--config", metavar="FILE", help="the service's config file (TOML)")


def _add_where(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--where", action="append", default=[], metavar="NAME=VALUE", help="only this slice; may be repeated"
    )


def register(subparsers: Any) -> None:
    def command(name: str, run: Any, summary: str, more: str = "") -> argparse.ArgumentParser:
        parser = add_command(subparsers, name, lambda args: run(args) or 0, summary, more)
        if name != "reload":
            add_target(parser)
        return parser

    backup = command("backup", _backup, "copy a monitor to a file", "Its service may keep running.")
    backup.add_argument("file", metavar="FILE", help="the new file")

    restore = command("restore", _restore, "replace everything in a monitor with a backup")
    restore.add_argument("file", metavar="FILE", help="a backup, from SQLite or PostgreSQL")

    delete = command(
        "delete", _delete, "remove a model, a slice or a period", "Rows must match every option."
    )
    delete.add_argument("--model", metavar="NAME", help="only this model (default: every model)")
    _add_where(delete)
    delete.add_argument("--start", metavar="TIME", help="from this pane boundary: ISO 8601 or epoch seconds")
    delete.add_argument("--end", metavar="TIME", help="up to this pane boundary, exclusive")

    forget = command(
        "forget", _forget, "remove ids, and keep their counts", "Then run compact to erase them."
    )
    forget.add_argument("ids", nargs="*", metavar="ID", help="an id to remove")
    forget.add_argument("--file", help="a file with a column of ids, or - for standard input")
    forget.add_argument("--id", metavar="COL", help="that column (default: found by its name)")
    reading.add_options(forget, scores=False)

    command("compact", _compact, "erase what was deleted or forgotten, and free its disk space")

    silence = command(
        "silence", _silence, "silence an alert rule for a time", "With no rule, list the silences."
    )
    silence.add_argument("rule", nargs="?", metavar="RULE", help="the rule's name")
    silence.add_argument("--for", dest="duration", metavar="DURATION", help="how long, such as 2h or 3d")
    _add_where(silence)
    silence.add_argument("--comment", default="", metavar="TEXT", help="the reason, shown on the dashboard")
    silence.add_argument("--lift", type=int, metavar="ID", help="end this silence now")

    reload = command("reload", _reload, "make a running service read its config file again")
    reload.add_argument("--url", required=True, help=URL_HELP)
    add_config(reload)


def load_config(args: argparse.Namespace) -> Any:
    with needs("this command", extra="monitor"):
        from .._server import load_config
    return load_config(args.config)


@contextmanager
def advising_url() -> Iterator[None]:
    from ..monitor import StoreLockedError

    try:
        yield
    except StoreLockedError:
        raise InputValueError(
            "the database is in use by another writer: if that is a service, give its --url in place of --db"
        ) from None


def remote(args: argparse.Namespace) -> Any:
    token = load_config(args).token()
    from .remote import RemoteMonitor

    return closing(RemoteMonitor(args.url, token))


def _opened(args: argparse.Namespace, read_only: bool = False) -> Any:
    """The monitor or its service, to use in a ``with`` block. A mistyped name makes no database."""
    from ..monitor import Monitor

    if args.url is not None:
        return remote(args)
    if read_only:
        return Monitor(args.db, read_only=True)
    Monitor(args.db, read_only=True).close()
    with advising_url():
        # The config's options are the service's to apply, but its rules keep their references.
        return Monitor(args.db, alerts=load_config(args).alerts if args.config else ())


def _where(args: argparse.Namespace) -> dict[str, list[str]] | None:
    where: dict[str, list[str]] = {}
    for pair in args.where:
        name, equals, value = pair.partition("=")
        if not equals:
            raise InputValueError(f"--where is {pair!r}: write NAME=VALUE, such as country=DE")
        where.setdefault(name, []).append(value)
    return where or None


def _number_or_text(text: str | None) -> float | str | None:
    return float(text) if text and re.fullmatch(r"-?\d+(\.\d*)?", text) else text


def _backup(args: argparse.Namespace) -> None:
    if not os.path.isdir(os.path.dirname(args.file) or "."):
        raise InputValueError(f"{args.file} cannot be written: its folder does not exist")
    with _opened(args, read_only=True) as monitor:
        monitor.backup(args.file)
    print(f"wrote {args.file}, {os.path.getsize(args.file):,} bytes")


def _restore(args: argparse.Namespace) -> None:
    from ..monitor import restore

    if args.url is None:
        with advising_url():
            restore(args.file, args.db)
    else:
        with remote(args) as service:
            service.restore(args.file)
    print(f"restored from {args.file}")


def _delete(args: argparse.Namespace) -> None:
    times = {"start": _number_or_text(args.start), "end": _number_or_text(args.end)}
    selection = {"model": args.model, "where": _where(args), **times}
    if all(value is None for value in selection.values()):
        raise InputValueError("say what to delete: --model, --where, --start or --end")
    with _opened(args) as monitor:
        print(f"rows deleted: {monitor.delete(**selection):,}")


def _forget(args: argparse.Namespace) -> None:
    if not (args.ids or args.file):
        raise InputValueError("give the ids, or --file")
    # All are read first, so that a bad file forgets none.
    ids = [*args.ids, *(_ids_in_file(args) if args.file else ())]
    with _opened(args) as monitor:
        found = sum(monitor.forget(ids[at : at + _IDS_AT_ONCE]) for at in range(0, len(ids), _IDS_AT_ONCE))
    print(f"ids forgotten: {found:,} of {len(ids):,}. Run `streampr compact` to erase them from the files")


def _ids_in_file(args: argparse.Namespace) -> list[str]:
    with reading.opened([args.file], args) as reader:
        from .._files import IdColumn
        from . import choose

        column = IdColumn(reader.find(args.id, "--id") if args.id else choose.identifier(reader))
        return [each for chunk in reader.read([column]) for each in chunk[column]]


def _compact(args: argparse.Namespace) -> None:
    with _opened(args) as monitor:
        monitor.compact()
    print("compacted")


def _silence(args: argparse.Namespace) -> None:
    starts, lifts = args.rule is not None, args.lift is not None
    if (
        starts != (args.duration is not None)
        or (lifts and starts)
        or (not starts and (args.where or args.comment))
    ):
        raise InputValueError("give a rule with --for, or --lift ID, or nothing to list the silences")
    if starts and args.url is None and args.config is None:
        raise InputValueError("with --db, give the --config that has the rule")
    with _opened(args, read_only=not (starts or lifts)) as monitor:
        if starts:
            monitor.silence(
                args.rule, _number_or_text(args.duration), where=_where(args), comment=args.comment
            )
        elif lifts and not monitor.unsilence(args.lift):
            raise InputValueError(f"there is no silence {args.lift}")
        rows = [
            [
                str(each["id"]),
                each["rule"],
                " ".join(
                    f"{name}={value}" for name, values in (each["where"] or {}).items() for value in values
                ),
                time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(each["end"])),
                each["comment"],
            ]
            for each in monitor.silences()
        ]
    print(
        table([["id", "rule", "where", "until", "comment"], *rows], left=5) if rows else "no rule is silenced"
    )


def _reload(args: argparse.Namespace) -> None:
    with remote(args) as service:
        service.reload()
    print("reloaded")
