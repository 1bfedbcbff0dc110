"""Each view of the dashboard in headless Chromium, from the server and from a report file."""

import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
from PIL import Image, ImageDraw
from playwright.sync_api import expect, sync_playwright

from reangle.experiments.cli.main import main
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.methods.baselines import EncoderDecoder
from reangle.weights import save_model

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
TIMEOUT_MS = 120_000

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium")
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    arguments = [
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--enable-unsafe-swiftshader",  # WebGL without a GPU
        "--disable-gpu-compositing",
    ]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=arguments)


@pytest.fixture(scope="module")
def open_page(browser):
    """Return a function that opens a URL. A script error or a request elsewhere is a failure."""
    errors = []

    def open_page(url):
        page = browser.new_page(viewport={"width": 1000, "height": 700})
        page.set_default_timeout(TIMEOUT_MS)
        page.on("pageerror", errors.append)
        allowed = url, "data:", "blob:"
        page.on("request", lambda r: r.url.startswith(allowed) or errors.append(r.url))
        page.goto(url)
        wait_for_view(page)
        return page

    yield open_page
    assert errors == []


@pytest.fixture(scope="module")
def served_page(open_page, start_server, runs_directory):
    return open_page(start_server(runs_directory))


@pytest.fixture
def page(served_page):
    """Return the served page with its default options. Reloading would parse plotly.js again."""
    served_page.evaluate(
        """() => {
            history.replaceState(null, "", "#leaderboard");
            getElement("filter").value = "";
            Object.assign(state, { options: {}, collection: null });
            return refreshData();
        }"""
    )
    return served_page


def wait_for_view(page, name=None):
    page.wait_for_selector(f"#view[aria-busy=false]{f'[data-view={name}]' if name else ''}")


def open_view(page, name):
    page.evaluate("name => { location.hash = name; }", name)
    wait_for_view(page, name)


def select_option(page, control_id, label):
    page.select_option(f"#{control_id}", label=label)
    wait_for_view(page)


def read_traces(page, plot_id):
    return page.evaluate(
        "id => getElement(id).data.map(({name, x, y}) => ({name, x, y}))",
        plot_id,
    )


def read_method_labels(page):
    return page.locator(".scores").first.locator("td:first-child").all_inner_texts()


def download_file(page, locator):
    with page.expect_download() as download:
        locator.click()
    return Path(download.value.path()).read_bytes()


def test_leaderboard_sorts_filters_and_hides_columns(page, unsafe_name):
    open_view(page, "leaderboard")
    assert "different data" in page.inner_text("#view .warning")
    heading = page.locator("th button", has_text="PSNR").first
    heading.click()
    assert read_method_labels(page) == ["better", "base", unsafe_name]
    heading.click()
    assert read_method_labels(page) == [unsafe_name, "base", "better"]
    assert page.locator(".best").all_inner_texts()[0].startswith("14.")
    page.fill("#filter", "BASE")
    page.click("#column-psnr")
    assert page.locator(".scores td").all_text_contents()[:3] == ["base", "15.50 ± 1.4+20.5%", "2"]


def test_leaderboard_interval_matches_scipy(page, sample_errors):
    open_view(page, "leaderboard")
    select_option(page, "baseline", "base")
    difference = page.locator(".difference.better").first
    text = difference.inner_text().replace("\N{MINUS SIGN}", "-")
    mean, low, high = map(float, text.translate(str.maketrans("[,]", "   ")).split())
    expected = scipy.stats.bootstrap(
        (sample_errors["better"], sample_errors["base"]),
        lambda better, base, axis: (better - base).mean(axis),
        paired=True,
        method="percentile",
        rng=0,
    )
    assert mean == pytest.approx((sample_errors["better"] - sample_errors["base"]).mean(), abs=1e-3)
    assert (low, high) == pytest.approx(tuple(expected.confidence_interval), abs=0.04)
    expect(page.locator(".difference.better")).to_have_count(2)  # lower MSE and higher PSNR
    expect(page.locator(".difference.worse")).to_have_count(2)


def test_curves_show_seed_band_and_smoothing(page, unsafe_name):
    open_view(page, "curves")
    low, high, mean = (trace["y"] for trace in read_traces(page, "training-curve")[:3])
    assert (low, mean, high) == ([8, 2, 5], [9, 3, 6], [10, 4, 7])
    assert page.locator("#training-curve .legendtext").all_text_contents()[-1] == unsafe_name
    page.fill("#smoothing", "0.5")
    select_option(page, "axis", "minutes of training")
    trace = read_traces(page, "training-curve")[0]
    assert trace["y"] == pytest.approx([8, (4 + 2) / 1.5, (2 + 1 + 5) / 1.75])
    assert trace["x"] == pytest.approx([1 / 3, 2 / 3, 1])


def test_errors_show_view_angle_and_joints_and_export_figures(page, unsafe_name):
    open_view(page, "errors")
    by_angle = read_traces(page, "angle-chart")[2]
    assert by_angle == {"name": "base", "x": [0, 30, 60], "y": [11.5, 15.5, 19.5]}
    by_joint = read_traces(page, "joint-chart")[0]
    assert by_joint == {"name": "base", "x": ["neck", "left knee"], "y": [15.5, 31]}
    assert len(read_traces(page, "quantile-chart")) == 3  # the old run has only this chart
    assert f"stored for {unsafe_name}." in page.inner_text("#view > .note")
    assert download_file(page, page.locator("button", has_text="PDF").nth(1)).startswith(b"%PDF")
    assert b"$_^</text>" in download_file(page, page.locator("button", has_text="SVG").last)


def test_samples_are_ranked_by_score_and_by_disagreement(page):
    open_view(page, "samples")
    expected_titles = {
        "best": "Sample 0, 0°",
        "largest disagreement": "Sample 5, 30°",
        "worst": "Sample 11, 60°",
    }
    for metric in ("MSE ↓", "PSNR ↑"):
        select_option(page, "metric", metric)
        for order, expected in expected_titles.items():
            select_option(page, "order", order)
            assert page.inner_text(".card h2") == expected
    assert page.locator(".card").first.locator(".missing").count() == 1  # the old run's


def test_samples_show_black_clothes_error_maps_shared_zoom_and_wipe(page):
    open_view(page, "samples")
    canvases = page.locator(".card").first.locator("canvas")
    _, target, prediction, error = canvases.evaluate_all(
        """canvases => canvases.slice(0, 4).map((canvas) => [0, 4].map(
            (xy) => [...canvas.getContext("2d").getImageData(xy, xy, 1, 1).data]))"""
    )
    assert target == [[0, 0, 0, 0], [0, 0, 0, 255]]  # black inside the mask stays opaque
    assert prediction == [[0, 0, 0, 0], [128, 128, 128, 255]]
    assert error == [[0, 0, 4, 255], [252, 255, 164, 255]]  # the ends of the inferno colour map
    page.locator(".tile").first.dblclick()
    (transform,) = set(canvases.evaluate_all("all => all.map(c => getComputedStyle(c).transform)"))
    assert transform.startswith("matrix(2, 0, 0, 2,")
    select_option(page, "mode", "wipe against base")
    page.fill("#wipe", "30")
    assert page.locator("figcaption").nth(2).inner_text().startswith("base | better")
    expect(page.locator(".wipe").first).to_have_css("clip-path", "inset(0px 0px 0px 30%)")


def test_config_lists_only_differing_keys(page):
    open_view(page, "config")
    assert page.locator("#view td").all_inner_texts() == ["module.lr", "0.1", "0.2", "0.1"]


def test_latex_has_chosen_rows_and_metrics_and_the_warning(page):
    open_view(page, "latex")
    assert "Scored on different data" in page.inner_text("#latex")
    page.fill("#filter", "better")
    wait_for_view(page)
    page.click("#column-mse")
    wait_for_view(page)
    lines = download_file(page, page.locator("button", has_text="Download")).decode().splitlines()
    assert lines[2] == r"Method & PSNR $\uparrow$ \\"
    assert (lines[4][:12], lines[5:]) == ("better & 35.", [r"\bottomrule", r"\end{tabular}"])


def test_sweep_shows_coordinates_importance_and_best_command(page):
    page.select_option("#collection", label="runs/sweep")
    expect(page.locator("#title")).to_have_text("runs/sweep")
    open_view(page, "sweep")
    expected = ["reangle", "train", "depth", "scale=smoke", "lr=0.001", 'note="a b"']
    assert shlex.split(page.inner_text("#command")) == expected
    axis_titles = page.locator("#parallel-coordinates .axis-title").all_text_contents()
    assert axis_titles == ["lr", "note", "val/mse"]
    assert '"<b>c</b>"' in page.locator("#parallel-coordinates .tick text").all_text_contents()
    (importances,) = read_traces(page, "importance-chart")
    assert importances["x"] == ["lr", "note"]
    assert sum(importances["y"]) == pytest.approx(1)
    states = page.locator("#view td:nth-child(2)").all_inner_texts()
    assert states == ["complete"] * 10 + ["fail"]


def test_dashboard_follows_a_run_until_it_is_scored(open_page, start_server, write_run):
    page = open_page(start_server(Path.cwd()))
    assert page.inner_text("#title") == "No runs yet"
    run = RunDirectory(Path("live"))
    run.update_record(name="live", steps=1, finished=False)
    run.history.write_text("step,seconds,name,value\n1,1,train/loss,3\n2,2,train/lo")
    expect(page.locator("#view td").last).to_have_text("unfinished, checkpoint at step 1")
    open_view(page, "curves")
    assert read_traces(page, "training-curve")[0]["y"] == [3]
    write_run(run.path, "live", [1, 2])
    page.wait_for_function("() => getElement('training-curve').data[0].y.join() === '8,2,5'")
    open_view(page, "leaderboard")
    # The scores are written after the history, so they can arrive one poll later.
    expect(page.locator(".scores td").nth(1)).to_have_text("1.500")
    assert page.locator(".scores td").first.inner_text() == "live"
    page.close()


def test_viewer_orbits_each_method_and_shows_the_mesh(page, runs_directory):
    model = EncoderDecoder(EncoderDecoder.Config(size=32))
    save_model(model, runs_directory / "b/model.safetensors")
    save_model(model.net, runs_directory / "a0/model.safetensors")
    page.evaluate("refreshData()")
    open_view(page, "viewer")
    Path("notes.png").write_text("not an image")
    page.set_input_files("#photo", "notes.png")
    expect(page.locator("#view .note")).to_contain_text("notes.png: not an image")
    photo = Image.new("RGBA", (96, 192))
    ImageDraw.Draw(photo).ellipse((30, 10, 66, 180), "teal")
    photo.save("me.png")
    page.set_input_files("#photo", "me.png")
    expect(page.locator(".orbits figure")).to_have_count(2)
    wait_for_view(page)
    assert "executes no code from a run" in page.inner_text("#view .warning")
    initial_view = page.get_attribute(".orbits img", "src")
    page.fill("#yaw", "180")
    assert page.locator(".orbits small").all_inner_texts() == ["180°", "90°"]
    assert page.get_attribute(".orbits img", "src") != initial_view
    x, z = page.evaluate("[getElement('mesh').data[0].x, getElement('mesh').data[0].z]")
    assert np.ptp(z) > 3 * np.ptp(x)  # upright, like the ellipse
    assert page.locator("#mesh canvas").count() > 0


def test_compare_writes_every_view_into_one_file(open_page, runs_directory, unsafe_name):
    paths = [str(runs_directory / name) for name in ("a0", "a1", "b", "c", "sweep")]
    assert main(["compare", *paths, "--wandb=disabled"]) == 0
    assert str(runs_directory) not in Path("report.html").read_text()
    page = open_page(Path("report.html").resolve().as_uri())
    assert read_method_labels(page) == ["base", "better", unsafe_name]
    select_option(page, "baseline", "base")
    expect(page.locator(".difference.better")).to_have_count(2)
    open_view(page, "curves")
    assert read_traces(page, "validation-curve")[2]["y"] == [9, 3, 6]
    assert download_file(page, page.locator("button", has_text="SVG").first).startswith(b"<svg")
    open_view(page, "samples")
    assert page.locator(".card").first.locator("canvas").count() == 6
    open_view(page, "latex")
    assert page.text_content("#latex") == Path("report.tex").read_text()
    assert page.locator("#collection option").all_text_contents() == ["Comparison", "sweep"]
    assert "reangle train depth scale=smoke lr=0.001" in Path("report.html").read_text()
    page.close()
