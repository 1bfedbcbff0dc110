"""The real `wandb agent`, against a mock of W&B's server on loopback."""

import gzip
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from reangle.experiments.engine.run_directory import RunDirectory

PROJECT = {"id": "1", "name": "project", "entity": {"id": "1", "name": "team"}}


class MockWandb(BaseHTTPRequestHandler):
    """Dispatches one trial and records the runs and history that the agent uploads."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        body = gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body
        response = {}
        if self.path.endswith("graphql"):
            response = {"data": self.resolve_query(**json.loads(body))}
        elif self.path.endswith("file_stream"):
            history = json.loads(body).get("files", {}).get("wandb-history.jsonl", {})
            self.server.history += map(json.loads, history.get("content", []))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(response).encode())

    def resolve_query(self, query, variables=None, **_):
        server = self.server
        if "createRunFiles" in query:
            return {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        if "query ArtifactType(" in query:
            return {"project": {"artifact": None}}
        if "createArtifact(" in query:  # a committed artifact needs no upload
            artifact = {"id": "1", "state": "COMMITTED", "artifactSequence": {}}
            return {"createArtifact": {"artifact": artifact}}
        if "useArtifact(" in query:
            return {"useArtifact": {"artifact": {"id": "1"}}}
        if "createAgent" in query:
            return {"createAgent": {"agent": {"id": "agent"}}}
        if "agentHeartbeat" in query:
            commands, server.commands = server.commands, []
            return {"agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(commands)}}
        if "upsertBucket" in query:
            server.runs.add(variables["name"])
            bucket = {"id": "1", "name": variables["name"], "project": PROJECT}
            return {"upsertBucket": {"bucket": bucket, "inserted": True}}
        if re.search(r"\bsweep\(", query):
            sweep = {"id": "1", "name": "abc", "state": "RUNNING", "runs": {"edges": []}}
            return {"project": {"sweep": sweep | {"config": json.dumps(server.sweep)}}}
        return {"viewer": {"id": "1", "entity": "team", "username": "user", "flags": "{}"}}

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), MockWandb) as server:
        server.runs, server.history = set(), []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_wandb_agent_trial_is_one_run_with_overrides_on_every_rank(
    toy, server, start_process, tmp_path
):
    reangle = str(Path(sys.executable).with_name("reangle"))
    staged_preset = str(toy.with_name("staged.yaml"))
    server.sweep = {
        "command": [reangle, "train", staged_preset, "trainer.devices=2", "${args_no_hyphens}"]
    }
    values = {"module.width": 5, "module.optimizer.betas": [0.5, 0.9], "data.train_size": None}
    arguments = {key: {"value": value} for key, value in values.items()}
    server.commands = [{"type": "run", "run_id": "trial1", "program": "", "args": arguments}]
    directory_variables = {
        f"WANDB_{name}_DIR": str(tmp_path) for name in ("CONFIG", "CACHE", "DATA")
    }
    agent = start_process(
        *("wandb", "agent", "--count=1", "team/project/abc"),
        WANDB_BASE_URL=f"http://127.0.0.1:{server.server_port}",
        WANDB_API_KEY="0" * 40,
        WANDB_MODE="online",
        WANDB_ERROR_REPORTING="false",
        **directory_variables,
    )
    output, _ = agent.communicate(timeout=300)
    run = RunDirectory(tmp_path / "runs/sweep-abc/trial1")
    assert run.metrics, output
    assert run.record.get("world_size") == 2, output
    assert run.stages[0].config["module"]["width"] == 5
    assert server.runs == {"trial1"}
    scores = [row["val/mse"] for row in server.history if "val/mse" in row]
    assert scores == [run.record["validation"]["mse"]], output
    assert any("depth-val/depth_l1_mm" in row for row in server.history)
