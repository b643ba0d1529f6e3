"""The report and the dashboard in headless Chromium."""

import csv
import http.client
import json
import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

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
            page.on(event, lambda fault: faults.append(str(fault)))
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
        expect(page.locator("#baselines table")).to_contain_text(f"{name} alone")
        expect(page.locator(".confusion")).to_contain_text(name)
    labels = page.evaluate("Chart.getChart(document.querySelector('#coefficients canvas')).data.labels")
    assert {SCRIPT, f"{FORMULA}={SCRIPT}"} <= set(labels)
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
