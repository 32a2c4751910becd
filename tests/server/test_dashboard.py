"""The page in a browser. Set STREAMPR_SCREENSHOT to a path to keep a picture of the demo."""

import os
import re
import signal
import time

import numpy as np
import pytest

from streampr import from_bytes
from tests.oracle import average_precision_score

from .browsers import DESKTOP, PHONE, Tab, behind_nginx, chromium, expect, firefox
from .harness import DAY, MARCH, ODD_NAMES, TOKEN, eventually, in_process, scored_rows, serving, started

LONG = [f"recommendation-ranker-gradient-boosted-europe-v{number:03}" for number in range(7)]
SHOPS = [f"merchant-category-electronics-online-marketplace-{number:04}" for number in range(997)] + [
    "",
    " ",
    "  ",
]
WEEK = f"range={7 * DAY}"
CONFIG = f"""
[server]
check_every = 1
[[alerts]]
name = '{ODD_NAMES[0]}'
model = '{ODD_NAMES[3]}'
floor = 0.5
[[alerts]]
name = "waits"
model = "unlabelled"
floor = 0.5
stalled_after = "1s"
"""


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def shared_tab(browser):
    return Tab(browser.new_page(viewport=DESKTOP))


@pytest.fixture
def tab(shared_tab):
    """It must ask no other site for anything, and raise no error."""
    yield shared_tab
    faults, shared_tab.faults[:] = shared_tab.faults[:], []
    assert faults == []
    assert all(url.startswith("http://127.0.0.1:") for url in shared_tab.urls)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with started(tmp_path_factory.mktemp("demo"), "demo") as service:
        yield service


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Models that each had their rows at a time of their own."""
    with in_process(tmp_path_factory.mktemp("awkward"), CONFIG) as service:
        for day in range(28):
            for model, gap in [("old", 3 if day < 23 else 0.5), ("new", 1.5)][: 1 + (day >= 23)]:
                labels, scores = scored_rows(200, day, gap)
                about = {"model": model, "time": MARCH + day * DAY, "slices": {"country": ["BR", "DE"] * 100}}
                service.send("rows", label=labels, score=scores, **about)
        for number, model in enumerate(LONG):
            labels, scores = scored_rows(300, 0, 1 + number / 4)
            service.send("rows", label=labels, score=scores, model=model, time=MARCH + 40 * DAY)
        # One large shop is poor. Most of the others have one positive, and for many that ranks last.
        shops, (labels, scores) = np.r_[np.arange(3000) % 1000, [500] * 1000], scored_rows(4000)
        scores[3000:] = 1 - scores[3000:]
        service.send(
            "rows",
            label=labels,
            score=scores,
            model=LONG[0],
            time=MARCH + 50 * DAY,
            slices={"shop": np.array(SHOPS)[shops]},
        )
        service.send(
            "rows",
            label=[1] * 5,
            score=[0.5] * 5,
            model=ODD_NAMES[3],
            time=MARCH - DAY,
            slices={ODD_NAMES[0]: ODD_NAMES},
        )
        service.send("predictions", id=np.arange(100), score=scores[:100], model="unlabelled")
        service.send("rows", label=labels, score=scores, model="labelled")
        service.send("rows", label=labels, score=scores, model="silent", time=time.time() - 40.5 * DAY)
        yield service


def headline(tab):
    return tab.text("#subject"), tab.text("#tiles")


# The demo


def test_the_demo_shows_what_fell_since_when_and_where(tab, demo, browser):
    tab.show(demo)
    steps = demo.get("history", model="fraud-v2", every="1d")["steps"]
    assert tab.traces("history", "value")[0]["y"] == [step["average_precision"] for step in steps]
    assert tab.traces("history", "coverage")[0]["y"] == [step["label_coverage"] for step in steps]
    assert min(tab.traces("history", "interval")[0]["y"][:-1]) == pytest.approx(
        min(step["average_precision_ci_lower"] for step in steps), abs=0.002
    )
    assert len(tab.traces("history", "estimate")[0]["y"]) == len(steps)
    assert tab.text("#notices li").startswith("Firing: AP by country (fraud-v2, country BR) since")
    assert tab.text("#slices tbody tr").startswith("BR")
    assert tab.text("#verdict").startswith("fraud-v2 is better than fraud-v1.")
    assert "Silenced until" in tab.text("#alerts li:has-text('Recall floor')")
    tab.page.locator("#history .scatterlayer .point").first.click(force=True)
    expect(tab.page.locator("#curves-legend a")).to_have_count(4)
    if path := os.environ.get("STREAMPR_SCREENSHOT"):
        with browser.new_context(viewport=DESKTOP, device_scale_factor=1.25) as context:
            Tab(context.new_page()).load(demo.url).page.screenshot(path=path, full_page=True)


def test_a_target_gives_its_threshold_and_nothing_is_rounded_across_it(tab, demo):
    window = from_bytes(demo.http.get("/v1/state?model=fraud-v2").content)
    tab.show(demo)
    for goal, field, value, best in [
        ("precision", "#least", 0.9, window.best_threshold(min_precision=0.9)),
        ("recall", "#least", 0.8, window.best_threshold(min_recall=0.8)),
        ("cost", "#cost-fn", 5, window.best_threshold(cost_fp=1, cost_fn=5)),
    ]:
        threshold = tab.choose(goal=goal).enter(field, value).page.input_value("#threshold")
        point = window.at(float(threshold))
        assert (
            tab.matrix() == [best.tp, best.fp, best.fn, best.tn] == [point.tp, point.fp, point.fn, point.tn]
        )
        assert not re.search("0000|9999", threshold)
    assert f"The least cost is {best.fp + 5 * best.fn:,.0f}." in tab.text("#threshold-note")
    curve = window.curve()
    just_short = np.flatnonzero((curve.precision < 0.9) & (curve.precision * 1000 % 1 > 0.6))[0]
    tab.page.fill("#slider", str(len(curve) - 1 - just_short))
    assert tab.settle().text("#precision") == str(curve.precision[just_short])[:5]
    assert tab.matrix()[0] == curve.tp[just_short]
    assert tab.traces("curves", "point")[0]["y"] == [curve.precision[just_short]]


def test_the_demo_shows_biased_labels_wide_bounds_and_classes(tab, demo):
    assert "Biased labels:" in tab.show(demo).choose(model="aml-review").text("#notices")
    assert "Wide bounds: AP may be anything from" in tab.choose(model="device-risk").text("#notices")
    report = demo.get("window", model="dispute-router")
    assert tab.choose(model="dispute-router").text("#tile-ap") == f"{report['average_precision']:.3f}"
    assert tab.text("#classes a") == "not as described" and tab.page.locator("#threshold-card").is_hidden()
    assert tab.click("#classes a").text("#tile-ap") == f"{report['classes'][3]['average_precision']:.3f}"
    assert sum(tab.matrix()) == report["n_labelled"]


def test_a_custom_period_of_days_includes_its_last(tab, demo):
    today = np.datetime64(int(demo.get("models")["models"][-1]["end"]), "s").astype("datetime64[D]") - 1
    tab.show(demo, "model=aml-review").choose(range="custom").page.fill("#start", str(today - 3))
    assert tab.enter("#end", today - 2).text("#tile-predictions") == "8,000"


def test_the_step_changes_neither_the_range_nor_the_headline(tab, demo):
    before = headline(tab.show(demo, WEEK))
    assert len(tab.traces("history", "value")[0]["y"]) == 7
    assert headline(tab.choose(step=7 * DAY)) == before and tab.text("#tile-predictions") == "28,000"
    assert len(tab.traces("history", "value")[0]["y"]) == 1


def test_an_alert_opens_its_own_window_with_the_limit_and_the_onset(tab, demo):
    (alert,) = (each for each in demo.get("alerts")["alerts"] if each["slice"] == {"country": "BR"})
    assert re.search(
        r"Firing since \d+ \w+.*\. Its window is \d+.*\d+ \w+\.", tab.show(demo).text("#alerts li")
    )
    tab.click("#alerts a")
    assert tab.text("#tile-ap") == f"{alert['value']:.3f}" and "country: BR" in tab.text("#subject")
    shapes = {shape["name"]: shape for shape in tab.layout("history")["shapes"]}
    onset = np.datetime64(shapes["onset"]["x0"][:-1])
    assert (shapes["limit"]["y0"], onset) == (alert["limit"], np.datetime64(int(alert["onset"]), "s"))
    assert np.datetime64(tab.layout("history")["xaxis"]["range"][0][:-1]) < onset
    assert 12 <= (demo.get("status")["time"] - alert["onset"]) / DAY <= 17


def test_the_link_of_an_event_opens_its_view(tab, demo):
    event = next(each for each in demo.get("alerts/events")["events"] if each["rule"] == "Recall floor")
    tab.show(demo, f"event={event['id']}")
    assert (
        tab.page.input_value("#metric") == "recall"
        and tab.text("#slices a") == event["leading_slices"][0]["slice"]["country"]
    )


def test_focus_and_choices_outlast_the_refresh_and_the_history_is_in_reach(tab, demo):
    page = tab.show(demo, WEEK).page
    focused = "document.activeElement.textContent"
    page.locator("#history-legend a", has_text="fraud-v1").press("Enter")
    assert len(tab.settle().traces("history", "value")) == 1 and page.evaluate(focused) == "fraud-v1"
    page.locator("#figures summary").press("Enter")
    page.keyboard.press("Tab")
    latest = demo.get("history", model="fraud-v2")["steps"][-1]
    day, ap = tab.texts("#steps tbody tr:first-child td")[:2]
    assert (page.evaluate(focused), ap) == (day, f"{latest['average_precision']:.3f}")
    page.keyboard.press("Enter")
    updated = tab.settle().text("#updated")
    eventually(lambda: time.strftime("%H:%M:%S", time.gmtime()) not in updated)
    # As after a minute in another tab.
    page.evaluate("""() => {
        const now = Date.now;
        Date.now = () => now() + 61_000;
        document.dispatchEvent(new Event("visibilitychange"));
        Date.now = now;
    }""")
    assert tab.settle().text("#updated") != updated
    assert page.evaluate(focused) == day and len(tab.traces("history", "value")) == 1
    page.locator("#figures summary").click()


def test_an_alert_is_silenced_and_heard_again(tab, demo):
    tab.show(demo, "model=dispute-router").click("#alerts li >> text=a day")
    assert demo.get("silences")["silences"][-1]["where"] == {"country": ["BR"]}
    tab.click("#alerts li:has-text('country BR') >> text=End the silence")
    assert [silence["rule"] for silence in demo.get("silences")["silences"]] == ["Recall floor"]


def test_behind_a_proxy_with_a_prefix_and_in_firefox(demo, tmp_path):
    def once_settled(script):
        eventually(lambda: evaluate("document.body.ariaBusy") == "false")
        assert evaluate("document.getElementById('error').textContent") == ""
        return evaluate(script)

    (alert,) = (each for each in demo.get("alerts")["alerts"] if each["slice"] == {"country": "BR"})
    ap = "document.getElementById('tile-ap').textContent"
    with (
        behind_nginx(tmp_path, demo, "/team/monitor") as url,
        firefox(tmp_path, f"{url}/?{WEEK}") as evaluate,
    ):
        whole = f"{demo.get('window', model='fraud-v2', last='7d')['average_precision']:.3f}"
        assert once_settled(ap) == whole
        assert evaluate("document.querySelectorAll('#history .scatterlayer .point').length") == 2 * 7
        evaluate("document.querySelector('#alerts a').click()")
        assert once_settled(ap) == f"{alert['value']:.3f}"
        assert evaluate("location.pathname") == "/team/monitor/"
        evaluate("history.back()")
        eventually(lambda: evaluate(ap) == whole)


# Awkward data


def test_two_models_are_compared_on_the_period_that_they_share(tab, awkward):
    shared = {"start": MARCH + 23 * DAY, "end": MARCH + 28 * DAY}
    aps = {
        model: f"{awkward.get('window', model=model, **shared)['average_precision']:.3f}"
        for model in ("old", "new")
    }
    for model, other, word in [("old", "new", "worse"), ("new", "old", "better")]:
        verdict = tab.show(awkward, f"model={model}").text("#verdict")
        assert verdict.startswith(
            f"{model} is {word} than {other}. Average precision is {aps[model]} against {aps[other]}"
        )
        assert re.match(r"Over 24 Mar.*28 Mar 2024.*which both cover; paired", tab.text("#compare-note"))
    for curve, ap in zip(tab.traces("versions", "curve"), (aps["new"], aps["old"]), strict=True):
        assert np.diff(curve["x"]) @ curve["y"][1:] == pytest.approx(float(ap), abs=0.003)


def test_a_custom_period(tab, awkward):
    tab.show(awkward, "model=old").choose(range="custom").page.fill("#start", "2024-03-05T00:00")
    tab.enter("#end", "2024-03-15T00:00")
    ap = awkward.get("window", model="old", start="2024-03-05", end="2024-03-15")["average_precision"]
    assert (tab.text("#tile-predictions"), tab.text("#tile-ap")) == ("2,000", f"{ap:.3f}")
    message = "document.getElementById('end').validationMessage"
    assert tab.enter("#end", "2024-03-01T00:00").page.evaluate(message) == "The end must be after the start."
    assert tab.text("#tile-predictions") == "2,000"


def test_a_view_survives_a_reload_and_a_new_visit_and_back_undoes_it(tab, awkward):
    def seen(tab):
        return *headline(tab), tab.matrix(), *map(tab.page.input_value, ("#threshold", "#range"))

    views = [seen(tab.show(awkward, "model=new"))]
    views.append(seen(tab.choose(range=7 * DAY)))
    views.append(seen(tab.choose(model="old")))
    views.append(seen(tab.click("#slices a:text-is('BR')")))
    views.append(seen(tab.enter("#threshold", 0.25)))
    week = {"last": "7d", "end": MARCH + 27 * DAY + 3600, "where[country]": "BR"}
    brazil, url = awkward.get("window", model="old", threshold=0.25, **week), tab.page.url
    assert tab.matrix() == [brazil[cell] for cell in ("tp", "fp", "fn", "tn")]
    for earlier in views[-2::-1]:
        assert seen(tab.back()) == earlier
    tab.page.go_forward()
    tab.page.go_forward()
    tab.page.reload()
    assert seen(tab.settle()) == views[2]
    tab.page.evaluate("sessionStorage.clear(), localStorage.clear()")
    assert seen(tab.load(url)) == views[-1]


def test_any_pair_of_many_models_gets_a_verdict(tab, awkward):
    tab.show(awkward, f"model={LONG[3]}").choose(candidate=LONG[6], baseline=LONG[0])
    result = awkward.get("compare", baseline=LONG[0], candidate=LONG[6])
    figures = "{difference:+.3f} (95% interval {lower:+.3f} to {upper:+.3f}).".format(**result)
    assert tab.text("#verdict").startswith(f"{LONG[6]} is better than {LONG[0]}.") and tab.text(
        "#verdict"
    ).endswith(figures)
    assert (
        tab.choose(baseline=LONG[5], judge="roc_auc")
        .text("#verdict")
        .startswith("Neither is clearly better. ROC AUC")
    )
    assert "no rows in the same panes" in tab.choose(baseline="old").text("#compare-note")


def test_stalled_labels_and_a_silent_model_are_plain_at_the_top(tab, awkward):
    eventually(lambda: "labels_stalled" in [alert["state"] for alert in awkward.get("alerts")["alerts"]])
    notices = tab.show(awkward, "model=silent").texts("#notices li")
    assert notices[0].startswith("Labels stalled: waits (unlabelled) since")
    assert notices[1].startswith("Silent: silent has had no predictions for 40 days")
    assert tab.page.locator("#notices").bounding_box()["y"] < tab.page.locator("#tiles").bounding_box()["y"]


def test_long_names_and_many_slices_on_a_phone(tab, awkward):
    page = tab.show(awkward, f"model={LONG[0]}&start={MARCH + 40 * DAY}&end={MARCH + 51 * DAY}").page
    page.set_viewport_size(PHONE)
    try:
        page.wait_for_function("() => document.documentElement.scrollWidth <= 390")
        for chart in ("history", "versions"):
            legend, drawing = (page.locator(f"#{chart}{part}").bounding_box() for part in ("-legend", ""))
            assert legend["y"] + legend["height"] <= drawing["y"]
        assert tab.texts("#versions-legend a") == [LONG[0], LONG[6]]
        assert tab.text("#slices a") == SHOPS[500] and "The first 100 of 1,000" in tab.text("#slices-note")
        assert page.evaluate(
            "[...document.querySelectorAll('.card > .scroll')].every((e) => e.scrollWidth <= e.clientWidth)"
        )
        assert sorted(tab.enter("#search", "PLACE-099").texts("#slices a")) == SHOPS[990:997]
        assert sorted(tab.enter("#search", "␣").texts("#slices a")) == ['"␣"', '"␣␣"']
        assert tab.enter("#search", "blank").click("#slices a").text("#tile-predictions") == "303"
    finally:
        page.set_viewport_size(DESKTOP)


def test_no_labels_and_all_labels_get_sensible_words(tab, awkward):
    assert "No labels yet for these predictions. Send them by the same ids: POST /v1/labels" in tab.show(
        awkward, "model=unlabelled"
    ).text("#notices")
    assert tab.layout("history")["yaxis"]["range"] == pytest.approx([0, 1], abs=0.011)
    assert "100 await a label" in tab.text("#tiles")
    assert "every prediction has its label" in tab.choose(model="labelled").text("#tiles")


def test_names_stay_text_and_a_mangled_address_still_shows_a_page(tab, awkward):
    model, name = ODD_NAMES[3], ODD_NAMES[0]
    page = tab.show(awkward).choose(model=model).page
    assert len(set(tab.texts("#slices a"))) == len(ODD_NAMES)
    assert tab.texts("#history-legend a") == [model] and name in tab.texts("#alerts b")
    page.locator("#slices").get_by_role("link", name=name).click()
    assert tab.settle().text("#tile-predictions") == "1" and f"{name}: {name}" in tab.text("#subject")
    assert (page.title(), page.locator("img").count()) == ("streampr", 1)
    tab.show(
        awkward,
        "model=gone&start=x&end=1e99&step=-1&where[no]=1&curve=1_2&judge=constructor&metric=toString&min_recall=7",
    )
    assert page.locator("#error").is_hidden() and "The model gone has no rows" in tab.text("#notices")
    assert "no longer kept" in tab.show(awkward, "event=99999").text("#notices")


# A service that needs a token, hangs and stops


def test_from_the_token_to_a_service_that_hangs_and_stops(browser, tmp_path):
    labels, scores = scored_rows(4000)
    with (
        serving(tmp_path, env={"STREAMPR_TOKEN": TOKEN}) as service,
        browser.new_context(viewport=DESKTOP) as context,
    ):
        context.clock.install()
        tab = Tab(context.new_page(), patient=False).load(service.url)
        page = tab.page
        assert tab.enter("#token", "not-the-token").text("#error") == "That is not the token."
        assert tab.enter("#token", TOKEN).page.locator("#empty").is_visible()
        service.http.headers["Authorization"] = f"Bearer {TOKEN}"
        service.send("rows", label=labels, score=scores, time=MARCH + np.arange(4000) * 60)
        assert tab.click("#refresh").text("#tile-ap") == f"{average_precision_score(labels, scores):.3f}"
        page.fill("#slider", "300")
        threshold = float(tab.settle().page.input_value("#threshold"))
        assert tab.matrix() == [
            ((labels == y) & ((scores >= threshold) == above)).sum() for above in (1, 0) for y in (1, 0)
        ]

        def mark():
            return page.evaluate(
                "getComputedStyle(document.getElementById('threshold-card'), '::after').content"
            )

        updated = tab.text("#updated").removeprefix("Updated ")
        service.process.send_signal(signal.SIGSTOP)
        page.select_option("#range", str(DAY))
        assert (tab.text("#updated"), mark()) == ("Loading…", '"Loading…"')
        page.clock.fast_forward(11_000)
        assert tab.settle().text("#error") == (
            "The service has not answered in 10 seconds. "
            f"The figures below are from {updated}, for an earlier choice."
        )
        assert mark() == '"Out of date"'
        service.process.send_signal(signal.SIGCONT)
        assert tab.click("#refresh").text("#tile-predictions") == "1,420" and mark() == '""'
        service.kill()
        assert tab.enter("#threshold", 0.8).text("#error").startswith("The service does not answer.")
        assert mark() == '"Out of date"' and tab.faults == []
