"""Seeded one-line faults in vLLM's models and layers, and which of them the gate's twins catch.

python benchmarks/mutations.py --env VLLM_ENVIRONMENT

The faults are drawn from the functions that some twin enters here. Each is planted in a copy of
the package, and given the plain gate's choice of twins and their check. The scenarios, which come
after that, are left out. Each is one line of the output, and the same command goes on from there.
"""

import argparse
import ast
import difflib
import json
import random
import re
import shutil
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from abreast.checks.judges import Judges
from abreast.checks.twins import Examiner
from abreast.gate.change import between, with_callers
from abreast.gate.twins.catalogue import Catalogue
from abreast.gate.twins.step import search_for
from abreast.model.twins.checkpoints import class_in_transformers
from abreast.model.twins.names import Twin, tables
from abreast.plan.architectures import architectures_in
from abreast.plan.plan import Plan, make_plan
from abreast.plan.scenarios import read_suite
from abreast.results.survey import joined
from abreast.targets.launcher import Launcher
from abreast.targets.overlay import Base

FOLDERS = ("model_executor/models", "model_executor/layers")  # each gets half of the faults
_SAYS_ONLY = re.compile(r"raise |assert |logger\.")  # statements that compute nothing
_SCALES = (ast.Mult, ast.Div)


class Mutation(NamedTuple):
    kind: str
    file: str
    line: int
    start: int
    end: int
    text: str

    def planted(self, source: bytes) -> bytes:
        """Returns the file with it."""
        lines = source.splitlines(keepends=True)
        old = lines[self.line - 1]
        lines[self.line - 1] = old[: self.start] + self.text.encode() + old[self.end :]
        return b"".join(lines)


def mutations_in(file: str, function: ast.FunctionDef) -> Iterator[Mutation]:
    """Yields each that fits on one line of a function."""
    statements = [n for each in function.body for n in ast.walk(each) if isinstance(n, ast.stmt)]
    simple = [
        n for n in statements if not hasattr(n, "body") and not _SAYS_ONLY.match(ast.unparse(n))
    ]
    names = {ast.unparse(n) for each in simple for n in ast.walk(each) if _is_value(n)}
    found = [
        ("flipped condition", node.test, f"not ({ast.unparse(node.test)})")
        for node in statements
        if isinstance(node, ast.If) and not _SAYS_ONLY.match(ast.unparse(node.body[0]))
    ]
    found += (each for root in simple for node in ast.walk(root) for each in _of(node, names))
    for kind, node, text in found:
        if node.lineno == node.end_lineno:
            yield Mutation(kind, file, node.lineno, node.col_offset, node.end_col_offset or 0, text)


def _of(node: Any, names: set[str]) -> Iterator[tuple[str, Any, str]]:
    match node:
        case ast.BinOp(left, operator, _) if isinstance(operator, _SCALES):
            yield "dropped scale", node, f"({ast.unparse(left)})"
        case ast.AugAssign(_, operator, _) if isinstance(operator, _SCALES):
            yield "dropped scale", node, "pass"
        case ast.IfExp(test):
            yield "flipped condition", test, f"not ({ast.unparse(test)})"
        case ast.keyword(_, ast.Constant(bool(value)) as constant):
            yield "flipped condition", constant, str(not value)
        case _ if _is_value(node):
            name = ast.unparse(node)
            for other in difflib.get_close_matches(name, sorted(names - {name}), 1, 0.75):
                yield "swapped name", node, other


def _is_value(node: ast.AST) -> bool:
    is_read = isinstance(node, ast.Name | ast.Attribute) and isinstance(node.ctx, ast.Load)
    return is_read and bool(re.fullmatch(r"(self\.|config\.)?[a-z]\w*", ast.unparse(node)))


def drawn(package: Path, entered: dict[str, list[int]], seed: int) -> Iterator[Mutation]:
    """Yields them without end: a folder in turn, and then a kind and a place at random."""
    sites = defaultdict[tuple[str, str], list[Mutation]](list)
    for file, firsts in sorted(entered.items()):
        folder = next(each for each in FOLDERS if file.startswith(each))
        nodes = ast.walk(ast.parse((package / file).read_bytes()))
        for function in (node for node in nodes if isinstance(node, ast.FunctionDef)):
            if min([function.lineno, *(each.lineno for each in function.decorator_list)]) in firsts:
                for mutation in mutations_in(file, function):
                    sites[folder, mutation.kind].append(mutation)
    draw, kinds = random.Random(seed), sorted({kind for _, kind in sites})
    while True:
        for folder in FOLDERS:
            left = sites[folder, draw.choice([kind for kind in kinds if sites[folder, kind]])]
            yield left.pop(draw.randrange(len(left)))


def functions_entered(plan: Plan, package: Path, judges: Judges) -> dict[str, list[int]]:
    """Returns, by file, the first lines of those that the twins which transformers judges enter."""
    baseline = plan.targets[0]
    names = filter(class_in_transformers, architectures_in(package, baseline.spec))
    twins = [*map(Twin, names), *map(Twin.parse(tables()["panel"][0]).but, tables()["traits"])]
    traced = replace(plan, traced=([f"{package}/{folder}/" for folder in FOLDERS], []))
    examiner = Examiner(traced, judges, baseline, None)
    traces = [trace for twin in twins if (trace := examiner.examine(twin).trace)]
    lines = joined(*(each for trace in traces for each in (trace.at_start, trace.in_trial)))
    return {Path(path).relative_to(package).as_posix(): sorted(lines[path]) for path in lines}


def gated(plan: Plan, packages: list[Path], judges: Judges, number: int) -> dict[str, Any]:
    """Returns what the twins make of the difference between the two packages."""
    change, (old, new) = with_callers(between(*packages)), plan.targets
    # A variable of its own gets it a new import. The baseline's serves for all.
    new = replace(new, options={"env.MUTATION": number})
    plan = replace(plan, targets=[old, new], traced=(plan.traced[0], change.paths[1]))
    registries = (architectures_in(package, old.spec) for package in packages)
    search = search_for(change, Catalogue(packages[1].parent, old.spec, *registries))
    examiner, began = Examiner(plan, judges, new, old, search.loaded_anew()), time.perf_counter()
    found = dict(search.run(examiner, plan.suite.settings.gate.twin_search, fails_fast=True))
    wrong = next((each.finding for each in found.values() if each.is_wrong), None)
    has_run = any(each.side for each in search.ran)
    return {
        "outcome": "caught" if wrong else "survived" if has_run else "not run",
        "twins": list(map(str, found)),
        "detail": wrong.detail if wrong else next(iter(search.needs().values()), None),
        "wall_s": round(time.perf_counter() - began),
    }


def run(base: Base, work: Path, asked: argparse.Namespace, done: set[int]) -> Iterator[Any]:
    """Yields a row for each mutation that is not done."""
    packages = [base.package, base.extend(work / "mutant") / "vllm"]
    shutil.copytree(packages[0], packages[1])
    targets = [f"vllm@{asked.env}", f"vllm@{work / 'mutant'}"]
    plan = make_plan(read_suite("gate", {"targets": targets, "model": "tiny"}))
    with Launcher(work / "logs") as launcher:
        judges, known = Judges(launcher), asked.output.with_suffix(".functions.json")
        if not known.exists():
            known.write_text(json.dumps(functions_entered(plan, base.package, judges)))
        mutations = drawn(base.package, json.loads(known.read_bytes()), asked.seed)
        todo = [(n, each) for n, each in enumerate(islice(mutations, asked.count)) if n not in done]
        plan = replace(plan, traced=([str(base.package / each.file) for _, each in todo], []))
        for number, mutation in todo:
            source, file = (base.package / mutation.file).read_bytes(), packages[1] / mutation.file
            file.write_bytes(planted := mutation.planted(source))
            old, new = (each.splitlines()[mutation.line - 1].decode() for each in (source, planted))
            row = {
                "number": number,
                "kind": mutation.kind,
                "at": f"{mutation.file}:{mutation.line}",
            }
            yield (
                row
                | {"old": old.strip(), "new": new.strip()}
                | gated(plan, packages, judges, number)
            )
            file.write_bytes(source)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", type=Path, required=True, help="an environment with vLLM")
    parser.add_argument("--count", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("results/mutations.jsonl"))
    asked = parser.parse_args()
    if not (base := Base.of(asked.env.absolute() / "bin" / "python", "vllm")):
        parser.error(f"{asked.env} has no vLLM")
    asked.output.parent.mkdir(parents=True, exist_ok=True)
    asked.output.touch()
    rows = list(map(json.loads, asked.output.read_text().splitlines()))
    with tempfile.TemporaryDirectory() as work:
        for row in run(base, Path(work), asked, {row["number"] for row in rows}):
            rows.append(row)
            with asked.output.open("a") as file:
                print(json.dumps(row), file=file)
    for row in (row for row in rows if row["outcome"] != "caught"):
        print("{number} {outcome}: {at}\n  - {old}\n  + {new}".format(**row))
    print(dict(Counter(row["outcome"] for row in rows)))


if __name__ == "__main__":
    main()
