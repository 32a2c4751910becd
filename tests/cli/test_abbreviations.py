"""Whatever start of a flag the first release took still means that flag."""

import argparse

import pytest

from streampr._cli import _parser, _spelled_out

RELEASED = {
    "backfill": "--config --date-format --db --decimal --encoding --header-line --id --label --model "
    "--model-column --no-quotes --pos-label --score --separator --skip-bad-rows --slice --time --url "
    "--weight",
    "demo": "--host --port",
    "eval": "--by --csv --curve --decimal --encoding --header-line --json --label --max-bins --multiclass "
    "--no-quotes --plot --plot-kind --pos-label --qrels --run --save --score --separator --skip-bad-rows "
    "--threshold --weight",
    "merge": "--output",
    "serve": "--config --db --host --port",
    "show": "--csv --curve --json --plot --plot-kind --threshold",
}


@pytest.mark.parametrize("command", RELEASED)
def test_released_abbreviations_resolve_and_shadow_no_new_flag(command):
    (commands,) = (action for action in _parser()._actions if isinstance(action, argparse._SubParsersAction))
    today = {flag for action in commands.choices[command]._actions for flag in action.option_strings}
    released = ["--help", *RELEASED[command].split()]
    assert today.issuperset(released)
    for flag in released:
        for start in (flag[:end] for end in range(3, len(flag))):
            if sum(other.startswith(start) for other in released) == 1:
                assert _spelled_out([command, start, f"{start}=a"]) == [command, flag, f"{flag}=a"]
    assert _spelled_out([command, *today]) == [command, *today]


def test_an_abbreviation_in_use(run, frame):
    assert run("eval a.csv --lab label --sc=new --sa a.spr --j").records[0]["score"] == "new"
    assert "--lab: No such file" in run("eval -- --lab").error
