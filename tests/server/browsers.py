"""The page in Chromium and in Firefox, and a reverse proxy in front of it."""

import json
import re
import socket
import subprocess
from contextlib import closing, contextmanager

from ..support import need, need_program
from .harness import eventually, free_port

playwright = need("playwright.sync_api")
expect = playwright.expect
expect.set_options(timeout=90_000)

DESKTOP, PHONE = {"width": 1440, "height": 1000}, {"width": 390, "height": 800}
#: On a busy machine, the page must neither give up on the service nor refresh during a test.
_MORE_PATIENCE = """{
    const later = setTimeout;
    window.setInterval = () => 0;
    window.setTimeout = (action, ms, ...rest) => later(action, ms >= 10000 ? 10 * ms : ms, ...rest);
}"""
#: Playwright's own waits look only twice a second.
_SETTLED = """() => new Promise((resolve, reject) => {
    const look = () => document.body.ariaBusy === "false" && resolve();
    new MutationObserver(look).observe(document.body, { attributeFilter: ["aria-busy"] });
    setTimeout(() => reject(new Error("the page is still loading")), 120_000);
    look();
})"""
#: No network, and no process that one page does not need.
_FIREFOX = {
    "network.dns.disabled": "true",
    "browser.newtab.preload": "false",
    "browser.newtabpage.enabled": "false",
    "dom.ipc.processPrelaunch.enabled": "false",
    "extensions.webextensions.remote": "false",
    "network.process.enabled": "false",
}


@contextmanager
def chromium():
    program = need_program("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
    quiet = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=quiet)


class Tab:
    """One page for many tests, since Plotly is slow to load. Each action waits for the page to settle."""

    def __init__(self, page, patient=True):
        if patient:
            page.add_init_script(_MORE_PATIENCE)
        self.page, self.faults, self.urls = page, [], []
        page.set_default_timeout(90_000)
        page.on("pageerror", self.faults.append)
        page.on(
            "console",
            lambda m: m.type == "error" and "Failed to load" not in m.text and self.faults.append(m.text),
        )
        page.on("request", lambda request: self.urls.append(request.url))

    def settle(self):
        self.page.evaluate(_SETTLED)
        return self

    def load(self, url):
        self.page.goto(url)
        return self.settle()

    def show(self, service, query=""):
        """Like ``load``, but through the page's own history if it is open already."""
        if not self.page.url.startswith(service.url + "/"):
            return self.load(f"{service.url}/?{query}")
        self.page.evaluate("(query) => history.pushState(null, '', `?${query}`)", query)
        self.page.evaluate("dispatchEvent(new PopStateEvent('popstate'))")
        return self.settle()

    def click(self, selector):
        self.page.locator(selector).first.click()
        return self.settle()

    def choose(self, **options):
        for name, value in options.items():
            self.page.select_option(f"#{name}", str(value))
            self.settle()
        return self

    def enter(self, selector, text):
        self.page.fill(selector, str(text))
        self.page.press(selector, "Enter")
        return self.settle()

    def back(self):
        address = self.page.url
        self.page.go_back()
        assert self.page.url != address
        return self.settle()

    def text(self, selector):
        return self.page.locator(selector).first.inner_text()

    def texts(self, selector):
        return self.page.locator(selector).all_text_contents()

    def traces(self, chart, kind):
        script = "([id, kind]) => document.getElementById(id).data.filter((trace) => trace.meta === kind)"
        return self.page.evaluate(script, [chart, kind])

    def layout(self, chart):
        return self.page.evaluate("(id) => document.getElementById(id).layout", chart)

    def matrix(self):
        return [int(self.text(f"#{cell}").replace(",", "")) for cell in ("tp", "fp", "fn", "tn")]


@contextmanager
def _running(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def firefox(folder, url):
    """Gives a function that evaluates a script in the page. Playwright cannot drive a stock Firefox, so this
    speaks WebDriver BiDi itself."""
    program, websocket = need_program("firefox-esr", "firefox"), need("websocket")
    (folder / "user.js").write_text("".join(f'user_pref("{k}", {v});' for k, v in _FIREFOX.items()))
    log = folder / "firefox.log"
    with (
        log.open("w") as errors,
        _running(
            program,
            "--headless",
            "--profile",
            folder,
            "--remote-debugging-port",
            0,
            stdout=errors,
            stderr=errors,
        ),
    ):
        address = eventually(lambda: re.search(r"ws://\S+(?=\n)", log.read_text()))[0]
        with closing(
            websocket.create_connection(f"{address}/session", 60, suppress_origin=True, http_no_proxy=["*"])
        ) as link:

            def call(method, **params):
                link.send(json.dumps({"id": 1, "method": method, "params": params}))
                answer = json.loads(link.recv())
                assert answer["type"] == "success", answer
                return answer["result"]

            def evaluate(script):
                answer = call(
                    "script.evaluate", expression=script, target={"context": tab}, awaitPromise=True
                )
                assert answer["type"] == "success", answer
                return answer["result"].get("value")

            call("session.new", capabilities={})
            tab = call("browsingContext.getTree")["contexts"][0]["context"]
            call("browsingContext.navigate", context=tab, url=url, wait="complete")
            yield evaluate


@contextmanager
def behind_nginx(folder, service, prefix):
    """The service's address under ``prefix``. Nothing outside the prefix is served."""
    program, port = need_program("nginx", "/usr/sbin/nginx"), free_port()
    paths = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"""daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {paths} server {{
            listen 127.0.0.1:{port};
            location / {{ return 404; }}
            location {prefix}/ {{ proxy_pass {service.url}/; }}
        }} }}"""
    )

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with _running(program, "-p", folder, "-c", "nginx.conf", "-e", "stderr"):
        eventually(listens)
        yield f"http://127.0.0.1:{port}{prefix}"
