"""Runs the fenced blocks of a Markdown page from top to bottom, in one folder, as its reader would.

``python``, and the new lines of a ``diff``, run in one script; ``sh`` runs in one bash. ``text`` is the whole
output of the block before it, where ``...`` stands for anything. A command may fail only if that shows an
error. A block with ``title="NAME"`` is saved under that name instead of run. ``toml``, ``yaml``, ``nginx``
and ``json`` are loaded by streampr, Prometheus, nginx and Python. A block inside an HTML comment runs too.

Each port on loopback is replaced by a free one. A server runs until the page ends or starts another on its
port. ``postgresql://monitor@127.0.0.1/streampr`` is an empty database.
"""

import doctest
import json
import os
import re
import shlex
import socket
import subprocess
import sys
import textwrap
import time
from contextlib import ExitStack
from typing import NamedTuple

from tests.postgres import PASSWORD, PostgresServer
from tests.support import ROOT, need, need_program, unavailable

FENCE = re.compile(r"^( *)```(\w*)(.*)\n((?s:.*?))^\1```$", re.MULTILINE)
#: Commands that install something, run the project's own checks or need Docker. They alone are not run.
LEFT_OUT = re.compile(
    r"^.*(?<![\w.-])(pip|venv|sudo|git clone|pytest|\.ci/\w+|ruff|mypy|mkdocs|cibuildwheel|docker)(?!\S).*$",
    re.MULTILINE,
)
SERVER = re.compile(r"^((?:\w+=\S+ )*(?:streampr serve|streampr demo|uvicorn)\b.*?) *&?(?: +#.*)?$", re.M)
PORT = re.compile(r"(?:(?<=localhost:)|(?<=127\.0\.0\.1:)|(?<=--port ))\d{4}\b")
ELSEWHERE = re.compile(r"(?:https?|postgresql)://(?!(?:\w+@)?(?:localhost|127\.0\.0\.1)[:/])\S*")
MISSING = re.compile(r"No module named '(?!streampr)(\w+)|needs (\S+), which is not installed")
DONE, FAILED = "<end of block>", "<a command failed>"
BASH = f"""
set -o pipefail
trap 'echo "{FAILED}"' ERR
trap 'jobs -p | xargs -r kill; wait' EXIT
serve() {{
  local port=$1; shift
  if [ "${{servers[$port]}}" ]; then kill "${{servers[$port]}}"; wait "${{servers[$port]}}"; fi
  env "$@" >$port.log 2>&1 &
  servers[$port]=$!
  until curl --no-fail-with-body 127.0.0.1:$port/healthz >/dev/null 2>&1; do
    kill -0 $! || {{ cat $port.log; return 1; }}
    sleep 0.2
  done
}}
"""


class Block(NamedTuple):
    language: str
    title: str | None
    code: str
    place: str


def blocks(page):
    text = page.read_text("utf-8")
    for match in FENCE.finditer(text):
        language, code, title = match[2], textwrap.dedent(match[4]), re.search(r'title="(.+?)"', match[3])
        if language == "diff":
            language, code = "python", re.sub(r"(?m)^(-.*\n|[+ ])", "", match[4])
        elif language == "sh":
            code = LEFT_OUT.sub("", re.sub(r"\\\n *", "", code))
            code = SERVER.sub(lambda line: line[1] + " --port 8000" * ("--port" not in line[1]), code)
        line = text.count("\n", 0, match.start()) + 1
        yield Block(language, title and title[1], code, f"{page.name}, line {line}")


class Interpreter:
    """A script of all a page's blocks in one language. It waits for a line of input before each."""

    def __init__(self, command, script, environment, errors):
        self._log, self._errors = script.with_suffix(f"{script.suffix}.out"), script.parent / "page.err"
        with self._log.open("w") as log, self._errors.open("a") as quiet:
            options = {"stdin": subprocess.PIPE, "stdout": log, "stderr": log if errors else quiet}
            self._process = subprocess.Popen([command, script], cwd=script.parent, env=environment, **options)
        self._count = 0

    def step(self):
        """The output of the next block."""
        os.write(self._process.stdin.fileno(), b"\n")
        self._count += 1
        deadline = time.monotonic() + 600
        while True:
            ended = self._process.poll() is not None or time.monotonic() > deadline
            parts = self._log.read_text("utf-8").split(f"{DONE}\n")
            if len(parts) > self._count:
                return parts[-2]
            if ended:
                return f"{parts[-1]}{self._errors.read_text('utf-8')[-3000:]}{FAILED}"
            time.sleep(0.02)

    def close(self):
        self._process.stdin.close()
        try:
            self._process.wait(60)
        finally:
            self._process.kill()


def python_script(codes):
    # A process pool imports the script again, where it must not wait.
    main = "\nif __name__ == '__main__': "
    return "".join(f"{main}input()\n{code}{main}print({DONE!r}, flush=True)\n" for code in codes)


def bash_script(codes):
    def checked(code):
        code = SERVER.sub(lambda line: f"serve {re.search(r'--port ([0-9]+)', line[1])[1]} {line[1]}", code)
        return code.replace(" && ", "; ")  # bash reports no failure on the left of &&

    return BASH + "".join(
        f"read || exit\n{{ :\n{checked(code)}\n}} </dev/null\necho '{DONE}'\n" for code in codes
    )


def load(block, folder):
    """Give a config file to the program that it is for."""
    path = folder / (block.title or f"block.{block.language}")
    path.write_text(block.code, "utf-8")
    if block.language == "toml":
        need("pydantic")
        from streampr._server import load_config

        config = load_config(str(path))
        with config.open_monitor(None) as monitor:
            config.check_panes(monitor.options["pane"])
    elif block.language == "json":
        json.loads(block.code)
    elif block.language == "yaml":
        subprocess.run([need_program("promtool"), "check", "config", path], check=True)
    elif block.language == "nginx":
        kinds = "client_body", "proxy", "fastcgi", "uwsgi", "scgi"
        local = "".join(f"{kind}_temp_path {kind};" for kind in kinds) + "access_log off;"
        server = f"server {{ listen unix:{folder}/nginx.sock; {block.code} }}"
        path.write_text(f"pid nginx.pid; events {{}} http {{ {local} {server} }}")
        nginx = need_program("nginx", "/usr/sbin/nginx")
        subprocess.run([nginx, "-t", "-p", folder, "-c", path, "-e", "stderr"], check=True)
    else:
        assert block.title, f"{block.place}: nothing runs a block of {block.language or 'no language'}"


def prepare(folder, code, stack):
    """The environment of a reader who has a clone, this streampr on the path and perhaps PostgreSQL."""
    for name in ("examples", "deploy"):
        (folder / name).symlink_to(ROOT / name)
    (folder / "bin").mkdir()
    for name, module in [("python", ""), ("streampr", "-m streampr"), ("uvicorn", "-m uvicorn")]:
        (folder / "bin" / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {module} "$@"\n')
        (folder / "bin" / name).chmod(0o755)
    (folder / ".curlrc").write_text('silent\nshow-error\nfail-with-body\nwrite-out = "\\n"\n')
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")}
    environment["PATH"] = os.pathsep.join(
        [str(folder / "bin"), os.path.dirname(sys.executable), os.environ["PATH"]]
    )
    environment.update(CURL_HOME=str(folder), no_proxy="localhost,127.0.0.1", COLUMNS="100")
    environment.update(MPLBACKEND="Agg", KERAS_BACKEND="torch", PYTHONUTF8="1")
    for program in {"curl", "openssl"} & set(code.split()):
        need_program(program)
    if "postgresql://" in code:
        postgres = stack.enter_context(PostgresServer())
        with postgres.psycopg.connect(postgres.url, autocommit=True) as connection:
            connection.execute("CREATE DATABASE streampr")
        environment.update(PGPORT=str(postgres.port), PGPASSWORD=PASSWORD)
    return environment


def with_free_ports(found):
    with ExitStack() as stack:
        ports = {
            port: stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for port in set(PORT.findall("".join(block.code for block in found)))
        }
    return [block._replace(code=PORT.sub(lambda port: str(ports[port[0]]), block.code)) for block in found]


def run_page(page, folder):
    found = with_free_ports(list(blocks(page)))
    runnable = [block for block in found if block.language in ("python", "sh") and not block.title]
    everything = "".join(block.code for block in runnable)
    assert not ELSEWHERE.findall(everything), "an example may reach only servers that its page starts"
    with ExitStack() as stack:
        environment, interpreters = prepare(folder, everything, stack), {}
        for language, command, script in [
            ("sh", "bash", bash_script),
            ("python", sys.executable, python_script),
        ]:
            if codes := [block.code for block in runnable if block.language == language]:
                path = folder / f"page.{language[:2]}"
                path.write_text(script(codes), "utf-8")
                interpreters[language] = Interpreter(command, path, environment, errors=language == "sh")
                stack.callback(interpreters[language].close)
        for before, block, after in zip([None, *found], found, [*found[1:], None], strict=False):
            if block in runnable:
                shown = after.code if after and after.language == "text" and not after.title else None
                check(block, interpreters[block.language].step(), shown)
            elif block.language == "text" and not block.title:
                assert before in runnable, f"{block.place}: this is the output of nothing"
            else:
                load(block, folder)


def check(block, output, shown):
    if FAILED in output:
        if missing := MISSING.search(output):
            unavailable(missing[1] or missing[2])
        assert block.language == "sh" and "error" in (shown or ""), f"{block.place} failed:\n{output}"
        output = output.replace(FAILED, "")
    if shown is not None:
        same = doctest.OutputChecker().check_output(
            shown, output, doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
        )
        assert same, f"{block.place} shows:\n{shown}\nbut prints:\n{output}"
