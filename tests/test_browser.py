"""The report and the dashboard in headless Chromium."""

import csv
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

import fedra as package

QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update --disable-sync"
SCRIPT, FORMULA = "<script>alert(1)</script>", "=1+1"
# The coloured pixels of each chart. Its axes and labels are grey.
INK = """() => [...document.querySelectorAll("canvas")].map((canvas) => {
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    const isColoured = (red, at) => at % 4 === 0 && pixels[at + 3] > 200 && Math.abs(red - pixels[at + 2]) > 60;
    return pixels.filter(isColoured).length;
})"""

expect.set_options(timeout=120_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    assert chromium, "these tests need `chromium` on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET.split())


@pytest.fixture
def visit(browser):
    """Opens a page, which must log nothing, raise no alert, and ask for nothing but itself."""
    faults, context = [], browser.new_context()

    def open_page(address, width=1200, scheme="light"):
        url = address.as_uri() if isinstance(address, Path) else address
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.emulate_media(color_scheme=scheme)
        for event in ("console", "pageerror", "dialog"):
            # A dashboard goes on asking while Fedra is stopped.
            page.on(event, lambda fault: "net::ERR_" in str(fault) or faults.append(str(fault)))
        page.on("request", lambda request: request.url.startswith(url) or faults.append(request.url))
        page.goto(url)
        return page

    yield open_page
    context.close()
    assert faults == []


@pytest.fixture
def start(binary, tmp_path):
    """Starts the command in the test's folder. It is killed with the test."""
    with ExitStack() as stack:

        def run(*arguments):
            pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
            process = subprocess.Popen([binary, *arguments], cwd=tmp_path, env={**os.environ, "NO_PROXY": "*"}, **pipes)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield run


def dashboard_of(process):
    url = next(found[0] for line in process.stderr if (found := re.search(r"http://127\.0\.0\.1:\d+", line)))
    return url + "/"


def status_of(url, method, host):
    connection = http.client.HTTPConnection(url.split("/")[2], timeout=60)
    connection.request(method, "/", headers={"Host": host})
    return connection.getresponse().status


@pytest.mark.parametrize("width, scheme", [(1200, "light"), (360, "dark")])
def test_every_chart_is_drawn_and_the_page_fits(fedra, hospitals, visit, width, scheme):
    fedra("simulate", "private.toml", "--baselines", "--out", "private")
    skewed = ["data.task=multiclass", "data.positive=", "data.negative=", "secure_aggregation.enabled=false"]
    skewed += ["simulation.dropout=0.1", "federation.min_reports=1"]
    fedra("simulate", "job.toml", "--out", "classes", *(f"--set={setting}" for setting in skewed))
    fedra("sweep", "job.toml", "--set=training.batch_size=16,full", "--set=training.rounds=5", "--out", "sweep")
    for run, charts in [("private", 13), ("classes", 13), ("sweep", 8)]:
        page = visit(hospitals / run / "report.html", width, scheme)
        ink = page.evaluate(INK)
        assert len(ink) == charts and min(ink) > 100, (run, ink)
        assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_names_stay_text_in_pages_logs_and_csv(fedra, tmp_path, visit, start):
    with open(tmp_path / "rows.csv", "w", newline="") as file:
        rows = [[row % 7, [SCRIPT, FORMULA][row % 2], [SCRIPT, FORMULA][row % 7 > 3]] for row in range(80)]
        csv.writer(file).writerows([[SCRIPT, FORMULA, "</title>y"], *rows])
    (tmp_path / "job.toml").write_text(
        f"data = {{ task = 'multiclass', label = '</title>y', features = ['{SCRIPT}', '{FORMULA}'] }}\n"
        f"training.rounds = 3\nsimulation.sites = {{ '{SCRIPT}' = 'rows.csv', '{FORMULA}' = 'rows.csv' }}"
    )
    fedra("simulate", "job.toml", "--baselines", "--out", "<img src=x>")
    page = visit(tmp_path / "<img src=x>/report.html")
    expect(page.locator("h1")).to_have_text("<img src=x>")
    for name in (SCRIPT, FORMULA):
        expect(page.locator("#baselines table").first).to_contain_text(f"{name} alone")
        expect(page.locator(".confusion")).to_contain_text(name)
    labels = page.evaluate("Chart.getChart(document.querySelector('#coefficients canvas')).data.labels")
    assert {f"{SCRIPT}, per 2", f"{FORMULA}: {FORMULA} vs {SCRIPT}"} == set(labels)
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 0)

    predicted = fedra("predict", "<img src=x>", "--data", "rows.csv", "--keep", FORMULA)
    cells = {cell for row in csv.reader(predicted.splitlines()) for cell in row}
    assert {SCRIPT, f"'{FORMULA}"} <= cells and FORMULA not in cells
    fedra("audit", "job.toml", "--out", "audit", "--seconds", "1")
    cells = {
        cell for row in csv.reader((tmp_path / "audit/reconstructions.csv").read_text().splitlines()) for cell in row
    }
    assert f"'{FORMULA}" in cells and FORMULA not in cells

    serve, (first, second) = federate(fedra, start, [SCRIPT, FORMULA], "--log", "json")
    page = visit(dashboard_of(serve))
    start("join", first, "--home", "first", "--data", "rows.csv")
    expect(page.locator("#now .idle")).to_contain_text(SCRIPT)
    expect(page.locator("#now .missing")).to_contain_text(FORMULA)
    start("join", second, "--home", "second", "--data", "rows.csv")
    expect(page.locator("#now h2")).to_have_text("Finished")
    assert page.locator("script").count() == 1
    assert {json.loads(line).get("site") for line in serve.stderr} == {None, SCRIPT, FORMULA}


def federate(fedra, start, names, *flags):
    """Serves job.toml with a dashboard, and returns that process and the invitations."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    invitations = fedra("invite", *names, "--home", "home", "--url", f"https://{address}").split()
    return start(
        "serve", "job.toml", "--home", "home", "--listen", address, "--dashboard", "127.0.0.1:0", *flags
    ), invitations


def test_the_dashboard_shows_who_holds_up_a_round_and_then_the_round(fedra, hospitals, visit, start):
    job = "model = { kind = 'external', initial = 'first/model.safetensors' }\ntraining.rounds = 2"
    fedra("simulate", "job.toml", "--set=training.rounds=1", "--out", "first")
    (hospitals / "job.toml").write_text(job)
    serve, [invitation] = federate(fedra, start, ["north"])
    url = dashboard_of(serve)
    page = visit(url)
    expect(page.locator("#phase")).to_contain_text("missing north")
    answers = [
        status_of(url, *request) for request in [("GET", "localhost"), ("GET", "example.org"), ("POST", "localhost")]
    ]
    assert answers == [200, 421, 405]

    for task in package.connect(invitation, home=hospitals / "north", out=hospitals / "model"):
        if task.kind == "fit":
            done = task.context.round - 1
            expect(page.locator("#now h2")).to_have_text(f"Round {done + 1} of 2")
            expect(page.locator("#now .working")).to_contain_text("north")
            expect(page.locator(".lead")).to_contain_text(f"with {done} round")
            assert (page.locator("#loss canvas").count() > 0) == (done > 0)
            task.reply(task.weights, 10, {"loss": 1 / task.context.round})
    expect(page.locator("#now h2")).to_have_text("Finished")
    assert serve.wait(60) == 0


def test_a_simulations_dashboard_follows_its_rounds_until_it_is_stopped(hospitals, visit, start):
    simulation = start(
        "simulate", "job.toml", "--set=training.rounds=1000000", "--threads=1", "--dashboard", "127.0.0.1:0"
    )
    page = visit(dashboard_of(simulation))
    expect(page.locator("#now")).to_contain_text("switzerland")
    expect(page.locator("#learning canvas")).to_have_count(4)
    expect(page.locator("#now h2")).not_to_have_text(page.locator("#now h2").inner_text())
    simulation.terminate()
    expect(page.locator("#now h2")).to_have_text("Stopped")
    assert simulation.wait(60) == 130


def chart(page, title):
    return page.evaluate_handle("Chart.getChart", page.locator(f"canvas[aria-label='{title}']").first.element_handle())


def cells(table):
    return [row.split("\t") for row in table.locator("tbody tr").all_inner_texts()]


def test_effects_are_contrasts_in_the_users_names_and_units(fedra, tmp_path, visit):
    draw = np.random.default_rng(1)
    age, ward, arm = (
        draw.normal(60, 11, 30_000),
        draw.choice(["East", "West"], 30_000),
        draw.choice(["Drug", "Placebo"], 30_000),
    )
    ill = draw.random(30_000) < 1 / (1 + np.exp(3.6 - 0.05 * (age - 60) - 0.8 * (arm == "Drug")))
    rows = zip(age, ward, arm, ill * draw.integers(1, 3, 30_000), strict=True)
    (tmp_path / "all.csv").write_text("Age,Ward,Arm,Ill\n" + "".join(",".join(map(str, row)) + "\n" for row in rows))
    (tmp_path / "job.toml").write_text(
        "data = { label = 'Ill', positive = [1, 2], reference.arm = 'placebo' }\n"
        "simulation = { data = 'all.csv', partition.clients = 3 }"
    )
    fedra("simulate", "job.toml", "--out", "run")
    page = visit(tmp_path / "run/report.html")
    page.get_by_text("As a table").click()
    effects = {name: float(effect) for name, effect, _ in cells(page.locator("#coefficients"))}
    assert effects == pytest.approx(
        {"Arm: Drug vs Placebo": 0.8, "Age, per 10": 0.5, "Ward: West vs East": 0}, abs=0.15
    )
    expect(page.locator("#coefficients")).to_contain_text("raises the odds that “Ill” is 1 or 2")
    assert chart(page, "Calibration").evaluate("chart => chart.scales.x.max") <= 0.25
    assert not re.search(r"\b0\.0 seconds|\d\.\d+e-\d", page.locator("main").inner_text())


def test_a_phone_gets_the_verdict_first_and_a_regression_its_plot(fedra, hospitals, visit):
    regression = ["data.task=regression", "data.positive=", "data.negative="]
    fedra("simulate", "job.toml", "--baselines", "--out", "run", *(f"--set={it}" for it in regression))
    summary, page = json.loads((hospitals / "run/summary.json").read_text()), visit(hospitals / "run/report.html", 360)
    expect(page.locator(".lead")).to_contain_text("95% interval {:.3f} to {:.3f}".format(*summary["intervals"]["rmse"]))
    sites = summary["baselines"]["alone"].values()
    helped = sum(site["federated_metrics"]["rmse"] < site["own_metrics"]["rmse"] for site in sites)
    expect(page.locator("#worth")).to_contain_text(f"at {helped} of 4 sites")
    assert page.locator("#worth").bounding_box()["y"] < 640
    assert [row[1] for row in cells(page.locator("#own"))].count("federated") == helped
    assert chart(page, "Predicted against actual").evaluate("chart => chart.data.datasets[0].data.length") > 3


def test_an_audits_page_leads_with_what_its_job_exposes(fedra, hospitals, visit):
    for secure, seen in [("true", "only the sum of the updates"), ("false", "each client's own update")]:
        fedra("audit", "job.toml", "--seconds=2", "--out", secure, f"--set=secure_aggregation.enabled={secure}")
        page = visit(hospitals / secure / "report.html", 360)
        assert page.locator(".lead").inner_text().startswith(f"The coordinator sees {seen}.")
        assert ("secure_aggregation" in page.locator("#advice").inner_text()) == (secure == "false")
        assert "one example" not in page.locator("table").first.inner_text()


def test_a_sweep_ranks_its_settings_and_says_which_diverged(fedra, hospitals, visit):
    rates = "0.001,0.002,0.005,0.01,0.02,0.05,0.1,0.2,0.5,1,100,1e9"
    fedra("sweep", "job.toml", f"--set=training.learning_rate={rates}", "--set=training.rounds=5", "--out", "sweep")
    page = visit(hospitals / "sweep/report.html", 360)
    rows = cells(page.locator("#result"))
    scores = [float(row[1]) for row in rows[:-1]]
    assert scores == sorted(scores, reverse=True) and (rows[0][2], rows[-1][2]) == ("Best", "Diverged in round 1")
    loss = page.evaluate_handle("Chart.getChart(document.querySelector('#loss canvas'))")
    assert loss.evaluate("chart => chart.scales.y.max") < 3 and loss.evaluate("chart => chart.chartArea.height") > 150
    assert page.locator("#loss .legend").first.locator("li").count() == 11
    fedra("report", "sweep/run-12")
    expect(visit(hospitals / "sweep/run-12/report.html").locator("#failure")).to_contain_text("diverged in round 1")


def test_a_private_runs_page_serves_an_officer_before_the_end_and_in_print(fedra, hospitals, visit, start):
    job = [
        "private.toml",
        "--set=training.rounds=100000",
        "--set=privacy.epsilon=50",
        "--set=privacy.noise_multiplier=80",
    ]
    simulation = start("simulate", *job, "--out", "run", "--threads=1", "--dashboard", "127.0.0.1:0")
    expect(visit(dashboard_of(simulation)).locator(".budget")).to_contain_text("spent so far, of a budget of 50")
    simulation.terminate()
    simulation.wait(60)
    fedra("report", "run")
    fedra("check", *job, "--out", "consent.html")
    page, rounds = visit(hospitals / "run/report.html"), (hospitals / "run/rounds.jsonl").read_text().count("\n")
    page.emulate_media(media="print")
    expect(page.locator(".budget")).to_contain_text(f"in {rounds:,} charged attempt")
    facts = dict(cells(page.locator(".facts")))
    assert facts["Job’s hash"] in (hospitals / "consent.html").read_text() and facts["Began"].endswith("UTC")
    assert facts["Sites"] == "cleveland, hungary, long-beach, switzerland" and "thalch" in facts["Columns used"]
    expect(page.get_by_role("rowheader", name="privacy.epsilon")).to_be_visible()


def test_the_dashboard_outlasts_a_freeze_and_a_restart_without_timers(fedra, hospitals, visit, start):
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        address, dashboard = (f"127.0.0.1:{listener.getsockname()[1]}" for listener in (one, other))
    invitation = fedra("invite", "hungary", "--home", "home", "--url", f"https://{address}").strip()
    command = ["serve", "job.toml", "--home", "home", "--listen", address, "--dashboard", dashboard]
    command += ["--set=secure_aggregation.enabled=false", "--set=training.rounds=3"]
    serve = start(*command)
    page = visit(dashboard_of(serve))
    serve.send_signal(signal.SIGSTOP)
    expect(page.locator("body")).to_have_class("stale")
    serve.send_signal(signal.SIGCONT)
    expect(page.locator("body")).to_have_class("")
    serve.terminate()
    expect(page.locator("#now h2")).to_have_text("Stopped")
    serve.wait(60)
    serve = start(*command)
    expect(page.locator("#phase")).to_contain_text("missing hungary")
    # A hidden tab's timers may wait for a minute, and these never fire.
    page.evaluate("window.setTimeout = () => 0")
    start("join", invitation, "--home", "site", "--data", "hungary.csv")
    expect(page.locator("#now h2")).to_have_text("Finished")


@pytest.mark.parametrize("width, scheme", [(1200, "light"), (360, "dark")])
def test_a_studys_page_has_a_papers_tables_and_figures_that_can_be_saved(fedra, hospitals, visit, width, scheme):
    curve = "[[analysis]]\nname = 'curve'\nkind = 'kaplan-meier'\nformula = 'Surv(age, exang) ~ mark'\n"
    job = (hospitals / "study.toml").read_text().replace("[secure_aggregation]", curve + "[secure_aggregation]")
    mark = f"mark = \"case when age > 50 then '{SCRIPT}' else '{FORMULA}' end\", "
    (hospitals / "study.toml").write_text(job.replace("derive = { ", "derive = { " + mark))
    fedra("simulate", "study.toml", "--out", "run")
    page = visit(hospitals / "run/report.html", width, scheme)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    odds = {row["term"]: row for row in csv.DictReader((hospitals / "run/results/adjusted.csv").open())}["sex[Male]"]
    for text in ["Methods", "Number at risk", SCRIPT, f"{float(odds['ratio']):.2f}"]:
        expect(page.locator("main")).to_contain_text(text)
    assert f"'{FORMULA}" in (hospitals / "run/results/curve.csv").read_text()
    for link in page.locator("a[download]").all():
        with page.expect_download() as saving:
            link.click()
        assert ElementTree.parse(saving.value.path()).getroot().tag.endswith("svg")
    assert page.locator("a[download]").count() == 2


@pytest.mark.parametrize("width, scheme", [(1200, "light"), (360, "dark")])
def test_the_page_of_trees_draws_what_they_go_by(fedra, hospitals, visit, width, scheme):
    (hospitals / "trees.toml").write_text(fedra("init", "cleveland.csv", "hungary.csv", "--label", "num", "--trees"))
    fedra("simulate", "trees.toml", "--out", "run", "--baselines")
    page = visit(hospitals / "run/report.html", width, scheme)
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#features canvas").count() == 7 and min(page.evaluate(INK)) > 0
