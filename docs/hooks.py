"""MkDocs hooks for the pages that are made from code: examples, deployment files and command options."""

import argparse
import html
import re
import sys
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent


def on_files(files, config):
    for path in [*ROOT.glob("examples/*"), *ROOT.glob("deploy/*")]:
        if path.is_file():
            name = path.relative_to(ROOT).as_posix()
            page = f"# {name}\n\n````{path.suffix[1:]}\n{path.read_text('utf-8')}````\n"
            files.append(File.generated(config, f"{name}.md", content=page))


def on_page_markdown(markdown, **_):
    # Pages link to those files themselves, so that the links also work in a clone.
    markdown = re.sub(r"\]\(\.\./((?:\.\./)*(?:examples|deploy)/[\w.-]+)\)", r"](\1.md)", markdown)
    return re.sub(r"<!-- commands -->", lambda _: "\n".join(commands()), markdown)


def commands():
    sys.path.insert(0, str(ROOT))
    from streampr._cli import _parser

    (choice,) = (action for action in _parser()._actions if isinstance(action, argparse._SubParsersAction))
    summaries = {action.dest: action.help for action in choice._choices_actions}
    for name, parser in choice.choices.items():
        yield f"## streampr {name}\n\n{prose(parser.description or summaries[name])}\n"
        yield f"```text\n{parser.format_usage()}```\n"
        for group in parser._action_groups:
            actions = [a for a in group._group_actions if a.dest != "help" and a.help != argparse.SUPPRESS]
            if actions:
                yield f"{prose(group.description)}\n\n| {group.title} | meaning |\n|---|---|"
                yield from (row(parser, action) for action in actions)
                yield ""
        if parser.epilog:
            yield f"```text\n{parser.epilog}\n```\n"


def row(parser, action):
    formatter = parser._get_formatter()
    meaning = formatter._expand_help(action) if action.help else ""
    return f"| `{formatter._format_action_invocation(action)}` | {prose(meaning)} |"


def prose(text):
    """Help text as one line of Markdown, with its flags as code."""
    text = re.sub(r"([|*_\[])", r"\\\1", html.escape(" ".join((text or "").split()), quote=False))
    return re.sub(r"(?<![\w`])--[a-z][a-z-]*", r"`\g<0>`", text)
