"""Every name of vLLM's that abreast touches, looked up in the source of each supported release."""

import ast
import os
import re
import shutil
from functools import cache
from pathlib import Path

import pytest
from packaging.specifiers import SpecifierSet
from vllm_names import MEMBERS, MODULES

from abreast.worker.registry import spec_of
from support import ROOT

PACKAGE = ROOT / "harness/abreast"
ADAPTER = [PACKAGE / "worker/adapters/vllm.py", *PACKAGE.glob("worker/vllm/*.py")]
ADAPTER += PACKAGE.glob("worker/kinds/*/vllm.py")
OURS = [*ADAPTER, *PACKAGE.glob("vllm_plugin/*.py"), ROOT / "suites/micro/vllm_code.py"]
NEWEST = os.environ.get("ABREAST_TEST_NEWEST_VLLM", "").split(".")[:2]
RELEASES = sorted({*spec_of("vllm").tested, ".".join(NEWEST)} - {""})


@pytest.fixture
def sources():
    if not (folder := os.environ.get("ABREAST_TEST_VLLM_SOURCES")):
        reason = "set ABREAST_TEST_VLLM_SOURCES to what vllm_names.py fetches, as nox does"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    return Path(folder)


@cache
def nodes(file):
    return list(ast.walk(ast.parse(file.read_bytes())))


@cache
def dotted_names():
    """What we import from vLLM, and what we reach through `vllm.`."""
    names = set()
    for node in (node for file in OURS for node in nodes(file)):
        if isinstance(node, ast.ImportFrom) and not node.level:
            names |= {f"{node.module}.{alias.name}" for alias in node.names}
        elif isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.Attribute):
            names.add(ast.unparse(node))
    return {name for name in names if re.fullmatch(r"vllm(\.\w+)+", name)}


def text_of(root, module):
    path = root.joinpath(*module.split("."))
    files = [file for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()]
    return files[0].read_text("utf-8") if files else None


def has_name(root, dotted):
    """Patterns, and not a parser, which would take many seconds over these files."""
    module, _, name = dotted.rpartition(".")
    if text_of(root, dotted) is not None:
        return True
    if (text := text_of(root, module)) is None:  # a member of something, which MEMBERS has
        return name in listed() and has_name(root, module)
    defined = rf"^\s*(def|class) {name}\b|^\s*{name}(:| =|,$)|import .*\b{name}\b"
    starred = re.findall(r"^from (\.\w+) import \*", text, re.M)
    found = re.search(defined, text, re.M)
    return bool(found) or any(has_name(root, f"{module}{each}.{name}") for each in starred)


def has_member(root, owner, member):
    module, _, name = owner.partition(":")
    text = text_of(root, module) or ""
    if not (found := re.search(rf"^class {name}\b(.*?):\n(.*?)(?=^\w|\Z)", text, re.M | re.S)):
        return False
    bases, body = found.groups()
    attribute, *keywords = re.findall(r"\w+", member)
    if signature := re.search(rf"def {attribute}\((.*?)\)( -> .*?)?:\n", body, re.S):
        return all(re.search(rf"\b{keyword}\b", signature[1]) for keyword in keywords)
    if re.search(rf"^    {attribute}(:| =)|self\.{attribute}(:| =)", body, re.M):
        return True
    imports = (
        re.search(rf"^from (vllm\S+) import ({base})$", text, re.M)
        for base in re.findall(r"\w+", bases)
    )
    return any(has_member(root, ":".join(each.groups()), member) for each in imports if each)


@cache
def listed():
    return {name for _, _, members in MEMBERS for name in re.findall(r"\w+", members)}


def missing(root, release):
    for name in sorted(dotted_names()):
        owners = [module for module in MODULES if f"{name}.".startswith(f"{module}.")]
        wanted = SpecifierSet(MODULES[max(owners, key=len)] if owners else "")
        if release in wanted and not has_name(root, name):
            yield name
    for owner, releases, members in MEMBERS:
        for member in members.split() if release in SpecifierSet(releases) else ():
            if not has_member(root, owner, member):
                yield f"{owner}.{member}"


@pytest.mark.parametrize("release", RELEASES)
def test_every_name_is_in_the_source(sources, release):
    assert list(missing(sources / release, release)) == []


@pytest.mark.parametrize("release", spec_of("vllm").tested)
def test_the_warm_up_of_a_gpu_has_a_name_that_the_tracer_leaves_out(sources, release):
    source = (sources / release / "vllm/v1/worker/gpu/warmup.py").read_text("utf-8")
    assert any(f"\ndef {name}(" in source for name in spec_of("vllm").warm_ups)


def test_a_renamed_member_and_a_deleted_module_are_noticed(sources):
    shutil.copytree(sources / "0.35", "copy", copy_function=os.symlink)
    (request := Path("copy/vllm/v1/request.py")).unlink()
    original = (sources / "0.35/vllm/v1/request.py").read_text("utf-8")
    request.write_text(original.replace("is_prefill_chunk", "is_chunk"), "utf-8")
    Path("copy/vllm/exceptions.py").unlink()
    assert list(missing(Path("copy"), "0.35")) == [
        "vllm.exceptions.VLLMValidationError",
        "vllm.v1.request:Request.is_prefill_chunk",
    ]


def test_the_list_has_every_attribute_that_the_adapter_reads_from_vllm():
    """Any other attribute is defined in the worker, or belongs to Python or torch."""
    known = {name for kind in (dict, list, set, str, bytes) for name in dir(kind)}
    known |= {"elapsed_time", "record", "itemsize", "tobytes", "glob", "parents", "is_dir"}
    known |= {"errors", "init", "name", "parameters", "type"}  # of pydantic, msgspec and inspect
    known |= {"lib", "_fntab"}  # of llvmlite
    known |= {
        "drafted",
        "in_flight",
        "open",
        "proposer",
        "returned",
        "waiting",
    }  # of our own objects
    known |= {"untyped_storage", "data_ptr", "nbytes"}  # of torch's
    known |= {"named_parameters", "data", "copy_", "shape", "is_floating_point", "manual_seed"}
    known |= {"hexdigest", "__cause__", "__name__", "read_text", "rglob", "with_name", "findall"}
    known |= {"add_tokens", "decoder", "pre_tokenizer", "eos_token_id", "get_vocab"}  # tokenizers'
    known |= {"compile_json_schema", "compile_structural_tag", "accept_string"}  # xgrammar's
    for node in (node for file in PACKAGE.glob("worker/**/*.py") for node in nodes(file)):
        if isinstance(node, ast.FunctionDef):
            known.add(node.name)
        elif isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            known.add(node.target.id)
    read = set()
    for file in ADAPTER:
        imports = (n for n in nodes(file) if isinstance(n, ast.Import | ast.ImportFrom))
        modules = {alias.name.partition(".")[0] for node in imports for alias in node.names}
        modules.discard("current_platform")  # an object, although it is imported
        for node in nodes(file):
            if isinstance(node, ast.Call) and ast.unparse(node.func) == "getattr":
                read |= {node.args[1].value} if isinstance(node.args[1], ast.Constant) else set()
            elif isinstance(node, ast.Attribute):
                owner = ast.unparse(node.value)
                is_ours = owner == "self" or owner.partition(".")[0] in modules
                read |= set() if is_ours else {node.attr}
    assert not read - known - listed()
