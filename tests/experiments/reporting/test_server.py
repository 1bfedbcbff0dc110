import json
import shutil
import socket
from pathlib import Path
from xml.etree import ElementTree

import pytest
from starlette.testclient import TestClient

from reangle.experiments.cli.main import main
from reangle.experiments.config.schema import LoggingConfig
from reangle.experiments.engine.run_directory import RunDirectory
from reangle.experiments.report import write_report
from reangle.experiments.reporting.comparison import Comparison, Row
from reangle.experiments.reporting.discovery import Scanner
from reangle.experiments.reporting.server import create_app, create_server

SAMPLES = Path(__file__).parents[2] / "samples"


def create_client(*directories):
    return TestClient(create_app(directories), "http://127.0.0.1:8765")


def get_first_collection(client):
    entry = client.get("/api/index").json()["collections"][0]
    return client.get(f"/api/collections/{entry['id']}").json()


def test_scanner_finds_runs_tables_kept_results_and_sweeps(runs_directory, write_run):
    runs = [
        write_run(Path(f"more/paper/ours/seed{seed}"), "preset", [1, 2], seed=seed)
        for seed in (0, 1)
    ]
    comparison = Comparison([Row("+ GAN", runs)], published={"+ GAN": {"mse": 7.0}})
    write_report(comparison, Path("more/paper/report.html"), LoggingConfig(wandb="disabled"))
    write_run(Path("more/table-new/alice/theirs/seed0"), "preset", [3, 4])
    Path("more/unrelated.json").write_text("[1]")
    scan = Scanner([runs_directory, Path("more"), Path("more/paper")]).scan()
    found = {item.comparison.title: item for item in scan.collections}
    assert {title: item.category for title, item in found.items()} == {
        "All methods": "runs",
        "more/paper": "table",
        "more/table-new": "table",
        "runs/kept": "results",
        "runs/sweep": "sweep",
    }
    assert [(row.label, len(row.runs)) for row in found["more/paper"].rows] == [("+ GAN", 2)]
    assert found["more/paper"].comparison.published == {"+ GAN": {"mse": 7.0}}
    assert [row.label for row in found["more/table-new"].rows] == ["alice/theirs"]
    assert len(found["All methods"].rows) == 6
    assert scan.problems == []


def test_dashboard_shows_a_run_of_format_1():
    client = create_client(SAMPLES / "format-1/run")
    (row,) = get_first_collection(client)["rows"]
    expected = RunDirectory(SAMPLES / "format-1/run").metrics["mse"]
    assert row["scores"]["mse"]["value"] == expected
    assert client.get(f"/api/rows/{row['id']}/samples").json()["columns"]["mse"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("run.json", "{"),
        ("run.json", '{"format_version": 1, "name": "x"}'),
        ("run.json", '{"format_version": 99}'),
        ("metrics.json", '{"mse": "low"}'),
        ("config.yaml", "a: !!python/object/apply:os.mkdir [executed]"),
    ],
)
def test_scanner_reports_and_skips_a_corrupt_run(write_run, name, content):
    write_run(Path("runs/valid"), "valid", [1])
    (write_run(Path("runs/corrupt"), "corrupt", [1]).path / name).write_text(content)
    scan = Scanner([Path("runs")]).scan()
    assert [row.label for row in scan.collections[0].rows] == ["valid"]
    assert len(scan.problems) == 1
    assert "runs/corrupt" in scan.problems[0]
    assert not Path("executed").exists()


def test_dashboard_neither_imports_a_runs_code_nor_writes_files(write_run):
    run = write_run(Path("runs/a").resolve(), "a", [1, 2])
    (run.path / "code.py").write_text("open('executed', 'w').close()")
    run.write_config({"module": {"name": f"{run.path}/code.py:Module"}})
    files = set(Path().rglob("*"))
    client = create_client(Path("runs"))
    collection = get_first_collection(client)
    paths = [f"rows/{collection['rows'][0]['id']}/{n}" for n in ("curves", "samples", "images/0")]
    paths += [f"collections/{collection['id']}/{name}" for name in ("config", "latex")]
    assert [client.get(f"/api/{path}").status_code for path in paths] == [200] * 5
    assert set(Path().rglob("*")) == files


@pytest.mark.parametrize(
    ("name", "resource"),
    [
        ("history.csv", "curves"),
        ("samples.csv", "samples"),
        ("panels", "images/0"),
        ("panels/test/000000-target.png", "images/0"),
    ],
)
def test_dashboard_does_not_follow_a_link_out_of_its_directories(write_run, name, resource):
    run = write_run(Path("runs/a"), "a", [1])
    Path("outside").mkdir()
    clients = create_client(Path("runs")), create_client(Path("runs"), Path("outside"))
    url = f"/api/rows/{get_first_collection(clients[0])['rows'][0]['id']}/{resource}"
    (run.path / name).symlink_to((run.path / name).rename("outside/target").resolve())
    assert "links outside" in clients[0].get(url).text
    assert clients[1].get(url).status_code == 200


def test_scanner_ignores_linked_directories_and_results_outside(write_run):
    Path("runs").mkdir()
    Path("runs/link").symlink_to(write_run(Path("outside").resolve(), "a", [1]).path)
    Path("runs/toy.json").symlink_to(shutil.copy(SAMPLES / "format-1/results/toy.json", Path.cwd()))
    scan = Scanner([Path("runs")]).scan()
    assert scan.collections == []
    assert "toy.json: links outside" in scan.problems[0]


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"host": "localhost:9000", "origin": "http://localhost:9000"}, 200),  # an SSH tunnel
        ({"host": "other.invalid:8765"}, 400),
        ({"origin": "http://other.invalid"}, 403),
        ({"origin": "http://127.0.0.1:9000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
    ],
)
def test_dashboard_rejects_other_hosts_and_origins(headers, expected_status):
    assert create_client(Path()).get("/api/index", headers=headers).status_code == expected_status


@pytest.mark.parametrize("content", ["{", "[]", json.dumps({"series": 1})])
def test_figure_endpoint_rejects_invalid_chart(content):
    response = create_client(Path()).post("/api/figures/pdf", content=content)
    assert (response.status_code, response.text[:15]) == (422, "chart: expected")


def test_log_figure_typesets_ticks_but_not_labels():
    labels = ["$x^$", r"\$y$", "_$z$"]
    series = [{"label": labels[2], "colour": "red", "x": [0, 1], "y": [0.01, 10]}]
    chart = {"xLabel": labels[0], "yLabel": labels[1], "isLog": True, "series": series}
    svg = create_client(Path()).post("/api/figures/svg", json=chart).text
    texts = [
        "".join(node.itertext()) for node in ElementTree.fromstring(svg).iterfind(".//{*}text")
    ]
    assert sorted(text for text in texts if "$" in text) == sorted(labels)


def test_create_server_listens_on_loopback_only():
    with create_server([Path()], 0)[1] as listener:
        assert listener.getsockname()[0] == "127.0.0.1"


def test_dashboard_command_reports_missing_directory_and_used_port(capsys):
    assert main(["dashboard", "missing"]) == 1
    assert "missing: no such directory" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert main(["dashboard", ".", f"--port={listener.getsockname()[1]}"]) == 1
    assert "choose another port" in capsys.readouterr().err


def test_compare_accepts_only_a_sweep(runs_directory, write_run):
    shutil.copytree(runs_directory / "sweep", "sweep")
    write_run(Path("sweep/trial-003"), "depth", [1, 2]).delete_scores()
    assert main(["compare", "sweep"]) == 0
    html = Path("report.html").read_text()
    assert "reangle train depth scale=smoke lr=0.001" in html
    assert '"label":"trial-003"' in html
