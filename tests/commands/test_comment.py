import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
import yaml

from abreast.commands.comment import comment_body
from abreast.model.tokenizer import Tokenizer
from support import ROOT, SMALL, SMOLLM, UNJUDGED, all_written, invoke, program, write_rows

RESULT = ROOT / "tests/data/result-v1.json"
STEPS = {s.get("id"): s for s in yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]}


class MockGitHub(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        rows = {
            "/repos/o/r/pulls": self.server.pulls,
            "/repos/o/r/issues/7/comments": self.server.comments,
        }
        if url.path not in rows:
            return self.answer(403 if url.path == "/user" else 404, {})
        page = int(parse_qs(url.query)["page"][0])
        return self.answer(200, rows[url.path][100 * (page - 1) : 100 * page])

    def do_POST(self):
        body, comments = (
            json.loads(self.rfile.read(int(self.headers["Content-Length"]))),
            self.server.comments,
        )
        if self.headers["Authorization"] != "Bearer writes":
            return self.answer(403, {})
        if self.command == "PATCH":
            comments[int(self.path.removeprefix("/repos/o/r/issues/comments/"))] |= body
        else:
            comments.append(body | {"id": len(comments), "user": {"login": "ci", "type": "Bot"}})
        return self.answer(200, {})

    do_PATCH = do_POST

    def answer(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def github(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), MockGitHub) as server:
        server.pulls = [{"number": n, "head": {"sha": f"head-{n}"}} for n in range(150, 0, -1)]
        copied = {"body": comment_body("", "abreast"), "user": {"login": "visitor", "type": "User"}}
        server.comments = [copied | {"id": n} for n in range(120)]
        monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("GITHUB_REPOSITORY", "o/r")
        monkeypatch.setenv("GITHUB_TOKEN", "writes")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_one_comment_is_updated_in_place_and_nobody_elses(github):
    theirs = json.dumps(github.comments)
    assert "Posted" in invoke("comment", RESULT, "--pull=7").stdout
    github.comments[-1]["body"] += "stale"
    assert "Updated" in invoke("comment", RESULT, "--commit=head-7").stdout
    *others, ours = github.comments
    assert json.dumps(others) == theirs
    assert "Speed-up" in ours["body"]
    assert "stale" not in ours["body"]
    assert "Posted" in invoke("comment", RESULT, "--pull=7", "--key=gpu").stdout


def test_a_forks_token_and_a_stale_head_post_nothing_and_fail_nothing(github, monkeypatch):
    assert invoke("comment", RESULT, "--commit=since-replaced").exit_code == 0
    assert invoke("comment", RESULT, "--pull=8").exit_code == 3
    monkeypatch.setenv("GITHUB_TOKEN", "only-reads")
    done = invoke("comment", RESULT, "--pull=7")
    assert done.exit_code == 0
    assert "nothing was posted" in done.stderr
    assert len(github.comments) == 120


def test_a_comment_notifies_nobody_fits_and_keeps_its_commands():
    body = comment_body("hi @all http://x\n\n```sh\nabreast vllm@a\n```" + "\n\nrow" * 30_000, "k")
    assert "@all" not in body
    assert "://" not in body
    assert "vllm@a" in body
    assert len(body) < 65_536


@pytest.mark.engine
def test_the_actions_steps_summarise_comment_and_keep_the_exit_code(github, tiny):
    Path("abreast-env").symlink_to(sys.prefix)
    write_rows("mine.jsonl", [{"prompt": f"{n} zqxjkvbw"} for n in range(3)])
    variables = os.environ | {
        "RUNNER_TEMP": str(Path.cwd()),
        "GITHUB_STEP_SUMMARY": "summary",
        "GITHUB_OUTPUT": "outputs",
        "BASELINE": "fake,virtual=true",
        "CANDIDATE": "fake,virtual=true,step_ms=0.2,tag=$(touch${IFS}hacked)",
        "SUITE": "gate",
        "ARGS": " ".join([*SMALL, *UNJUDGED, "--dataset=mine.jsonl", "--set 'gate.block = 1ms'"]),
        "HEAD_SHA": "head-7",
        "NAME": "abreast",
    }

    def step(name, **more):
        command = ["bash", "-eo", "pipefail", "-c", STEPS[name]["run"]]
        return subprocess.run(command, env=variables | more).returncode

    assert (step("compare"), step("comment"), step("conclude", CODE="1")) == (0, 0, 1)
    assert Path("outputs").read_text() == "code=1\nverdict=regression\n"
    assert "### SLOWER" in Path("summary").read_text("utf-8")
    assert "### SLOWER" in github.comments[-1]["body"]
    assert {path.suffix for path in Path("abreast").iterdir()} == {
        *(".json", ".md", ".png", ".html", ".xml")
    }
    ids = ",".join(map(str, Tokenizer(tiny).encode("0 zqxjkvbw")))
    assert [ids in all_written(each) for each in ("abreast-local", "abreast")] == [True, False]
    assert not Path("hacked").exists()
    assert not any("${{" in own.get("run", "") for own in STEPS.values())
    assert "GITHUB_TOKEN" not in STEPS["compare"]["env"]


@pytest.mark.engine
def test_to_comment_alone_the_action_installs_no_torch(github):
    Path("abreast").mkdir()
    Path("abreast/result.json").write_bytes(Path(RESULT).read_bytes())
    variables = {"RUNNER_TEMP": str(Path.cwd()), "GITHUB_ACTION_PATH": str(ROOT), "NAME": "abreast"}
    variables |= {"ONLY_COMMENT": "1", "HEAD_SHA": "head-7"}
    for name in ("install", "comment"):
        command = ["bash", "-eo", "pipefail", "-c", STEPS[name]["run"]]
        subprocess.run(command, env=os.environ | variables, check=True)
    assert "Speed-up" in github.comments[-1]["body"]
    assert not list(Path("abreast-env").glob("lib/*/site-packages/torch*"))


def test_the_action_caches_no_model_but_the_public_default():
    steps = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    caches = (step["with"]["path"] for step in steps if "actions/cache" in step.get("uses", ""))
    assert set(" ".join(caches).split()) == {
        "~/.cache/uv",
        "~/.cache/abreast/noise",
        "~/.cache/abreast/reach",
        f"~/.cache/huggingface/hub/models--{SMOLLM.replace('/', '--')}",
    }


def test_the_action_saves_all_that_it_restores_before_it_fails_the_job():
    *steps, last = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"]
    saved, restored = (
        [step["with"]["path"] for step in steps if f"cache/{way}" in step.get("uses", "")]
        for way in ("save", "restore")
    )
    assert (saved, len(saved), last["id"]) == (restored, 2, "conclude")


def test_the_example_workflows_pass_actionlint_with_the_actions_inputs():
    folder = Path(".github/workflows")
    folder.mkdir(parents=True)
    Path(".git").mkdir()
    Path("action.yml").write_text((ROOT / "action.yml").read_text())
    Path(".github/actionlint.yaml").write_text("self-hosted-runner: {labels: [gpu]}")
    for name in ("gate.yml", "gpu.yml", "comment.yml"):
        text = (ROOT / "docs/ci" / name).read_text()
        (folder / name).write_text(text.replace("OWNER/abreast@main", "./"))
    assert subprocess.call([program("actionlint")]) == 0
    (folder / "gate.yml").write_text((folder / "gate.yml").read_text().replace("args:", "argz:"))
    assert subprocess.call([program("actionlint")]) == 1


def test_a_refused_comparison_is_reported_and_posted(github):
    assert invoke("compare", "--baseline=fake", "--candidate=nil", "--output=r.json").exit_code == 2
    assert "NO VERDICT" in invoke("report", "r.json", "--format=html").stdout
    assert invoke("comment", "r.json", "--pull=7").exit_code == 0
    assert "nil" in github.comments[-1]["body"]
