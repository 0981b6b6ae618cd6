"""Plain `abreast compare` on changes planted in a clone of an engine: its verdicts and wall time.

python benchmarks/planted.py vllm --repo CLONE

CLONE is a scratch clone with no changes of its own. planted.toml has the changes. Each comparison
is one line of the output, and the same command goes on where it stopped.
"""

import argparse
import ast
import json
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path
from typing import Any

import tomli


def changed(source: str, change: dict[str, Any]) -> str:
    """Returns a file with one change made in the last function of the change's name.

    The name may be that of a class's method, as CLASS.METHOD.
    """
    owner, _, name = change["function"].rpartition(".")
    tree = ast.parse(source)
    nodes = ast.walk(next((n for n in tree.body if getattr(n, "name", None) == owner), tree))
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef))
    function = max((f for f in functions if f.name == name), key=lambda f: f.lineno)
    body = function.body[bool(ast.get_docstring(function)) :]
    lines, start, end = source.splitlines(keepends=True), body[0].lineno - 1, function.end_lineno
    if "insert" in change:
        lines.insert(start, textwrap.indent(change["insert"], " " * body[0].col_offset))
    elif "replace" in change:
        lines[start:end] = [text.replace(*change["replace"]) for text in lines[start:end]]
    elif "rename" in change:
        old, new = change["rename"]
        lines[start:end] = [re.sub(rf"(?<![\w.]){old}\b(?!=)", new, t) for t in lines[start:end]]
    else:
        one, other = (slice(n.lineno - 1, n.end_lineno) for n in body[change["swap"] :][:2])
        lines[one.start : other.stop] = lines[other] + lines[one.stop : other.start] + lines[one]
    if (text := "".join(lines)) == source:
        sys.exit(f"{change['name']} changes nothing in this clone.")
    return text


def compare(repo: Path, changes: list[dict[str, Any]], more: list[str], keep: Path | None) -> Any:
    """Makes a change and any decoys in the working tree, runs the gate there, and undoes them."""
    change = changes[0]
    edits = [(repo / c["file"].format(each), c) for c in changes for each in c.get("each", [""])]
    sources = {file: file.read_text("utf-8") for file, _ in edits}
    with tempfile.TemporaryDirectory() as folder:
        path = (keep or Path(folder)).absolute() / f"{change['name']}.json"
        command = [sys.executable, "-m", "abreast", "compare", f"--output={path}", *more]
        try:
            for file, edit in edits:
                file.write_text(changed(file.read_text("utf-8"), edit), "utf-8")
            began = time.perf_counter()
            code = subprocess.run(command, cwd=repo, check=False).returncode
            wall_s = time.perf_counter() - began
        finally:
            for file, source in sources.items():
                file.write_text(source, "utf-8")
        summary = json.loads(path.read_bytes())["summary"]
    owed = summary.get("obligations", [])  # an earlier release, timed beside this one, has none
    rows = [row for row in summary["metrics"] if row["gated"]]
    slower = {f"{r['case']} {r['name']}": r["speedup"] for r in rows if r["verdict"] == "slower"}
    return {
        "name": change["name"],
        "expected": change.get("slows") or change.get("breaks"),
        "exit_code": code,
        "wall_s": round(wall_s),
        "slower": {row: round(speedup, 3) for row, speedup in slower.items()},
        "unknown": [each["reason"] for each in owed if each["state"] == "unknown"],
        "broken": [each["name"] for each in owed if each["state"] == "broken"],
        "timed": [case["case"] for case in summary["cases"]],
        "coverage": summary["coverage"],
        "planted_in": change["function"],
        "blame": summary.get("blame", [])[:3],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to abreast.")
    parser.add_argument("engine", choices=("vllm", "vllm-v2", "vllm-serve", "builtin"))
    parser.add_argument("--repo", type=Path, required=True)
    parser.add_argument("--only", default="", help="a pattern for the names of the changes")
    parser.add_argument("--keep", type=Path, help="a folder for each comparison's result")
    parser.add_argument(
        "--decoys", action="store_true", help="change other functions too, and time one scenario"
    )
    parser.add_argument("--output", type=Path, default=Path("results/planted.jsonl"))
    asked, more = parser.parse_known_args()
    tables = tomli.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    changes, decoys = tables[asked.engine], tables["decoys"] if asked.decoys else []
    if asked.engine == "vllm-serve":
        more += ["--baseline=vllm-serve@git:HEAD", "--candidate=vllm-serve@git:."]
    asked.output.parent.mkdir(parents=True, exist_ok=True)
    asked.output.touch()
    done = {json.loads(line)["name"] for line in asked.output.read_text().splitlines()}
    for change in changes:
        if change["name"] not in done and re.search(asked.only, change["name"]):
            named = [f"--scenario={change['slows']}"] if decoys and "slows" in change else []
            row = compare(asked.repo, [change, *decoys], more + named, asked.keep)
            with asked.output.open("a") as file:
                print(json.dumps({"engine": asked.engine} | row), file=file)


if __name__ == "__main__":
    main()
