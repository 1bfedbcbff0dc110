"""Time to the dashboard's first view, and its memory, with 20 and 200 runs.

    python benchmarks/dashboard.py RUN

Each run is a copy of the scored, single-stage RUN with its own name, 500 test samples and 2000
logged steps. The benchmark needs Linux, and `chromium` on PATH.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from playwright.sync_api import Browser, sync_playwright

from reangle.experiments.engine.run_directory import RunDirectory, write_csv

RUN_COUNTS = 20, 200
SAMPLE_COUNT, STEP_COUNT = 500, 2000
VIEW_NAMES = "curves", "errors", "samples", "config", "latex", "leaderboard"


def write_runs(template: RunDirectory, directory: Path, indices: range) -> None:
    """Write a copy of `template` for each of `indices`, with random scores and curves."""
    means = template.metrics
    for index in indices:
        rng, run = np.random.default_rng(index), RunDirectory(directory / f"run{index}")
        run.copy_from(template, "run.json", "config.yaml", "panels/test/00000[0-7]-*.png")
        test = template.record["test"] | {"samples": SAMPLE_COUNT}
        run.update_record(name=run.path.name, test=test)
        scores = rng.uniform(0.5, 1.5, (SAMPLE_COUNT, len(means))) * list(means.values())
        rows = [dict(zip(means, row, strict=True)) for row in [scores.mean(0), *scores.tolist()]]
        run.write_scores(rows[0], dict(enumerate(rows[1:])))
        history = [(step, step, "train/loss", rng.random()) for step in range(STEP_COUNT)]
        write_csv(run.history, [("step", "seconds", "name", "value"), *history])


def read_peak_memory_mb(pid: int) -> float:
    """Return the peak resident memory of process `pid`."""
    return int(re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) / 1024


def read_cpu_seconds(pid: int) -> float:
    """Return the CPU time that process `pid` has used."""
    user_ticks, system_ticks = Path(f"/proc/{pid}/stat").read_text().split()[13:15]
    return (int(user_ticks) + int(system_ticks)) / os.sysconf("SC_CLK_TCK")


def measure_dashboard(browser: Browser, directory: Path) -> dict[str, float]:
    """Start the command, open every view, and select a baseline."""
    page = browser.new_page()
    page.set_default_timeout(600_000)
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})

    def get_page_metric(name: str) -> float:
        metrics = session.send("Performance.getMetrics")["metrics"]
        return next(metric["value"] for metric in metrics if metric["name"] == name)

    command = [sys.executable, "-m", "reangle", "dashboard", str(directory), "--port=0"]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = server.stdout.readline().split()[0]
            results = {"start-up s": time.perf_counter() - start}
            results["start-up CPU s"] = read_cpu_seconds(server.pid)
            start = time.perf_counter()
            page.goto(url)
            page.wait_for_selector(".scores")
            results["first view s"] = time.perf_counter() - start
            results["first view page CPU s"] = get_page_metric("TaskDuration")
            results["first view server CPU s"] = (
                read_cpu_seconds(server.pid) - results["start-up CPU s"]
            )
            for name in VIEW_NAMES:
                page.click(f"#tab-{name}")
                page.wait_for_selector(f"#view[data-view={name}][aria-busy=false]")
            start = get_page_metric("TaskDuration")
            page.select_option("#baseline", index=1)
            page.wait_for_selector(".difference[title]")
            results["intervals page CPU s"] = get_page_metric("TaskDuration") - start
            session.send("HeapProfiler.collectGarbage")
            results["page heap MB"] = get_page_metric("JSHeapUsedSize") / 2**20
            results["server peak MB"] = read_peak_memory_mb(server.pid)
        finally:
            page.close()
            server.terminate()
    return results


def main() -> None:
    """Print the measurements for each of `RUN_COUNTS`."""
    template, written_count = RunDirectory.open(sys.argv[1]), 0
    with tempfile.TemporaryDirectory() as directory, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for count in RUN_COUNTS:
            write_runs(template, Path(directory), range(written_count, count))
            written_count = count
            results = measure_dashboard(browser, Path(directory))
            print(
                f"{count} runs:", ", ".join(f"{k} {v:.2f}" for k, v in results.items()), flush=True
            )


if __name__ == "__main__":
    main()
