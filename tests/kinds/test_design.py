import re

from support import ROOT

PACKAGE = ROOT / "harness/abreast"
ITS_OWN = re.compile(r"pooling(/|\.py)|pooled\.py|encoders\.py")
ITS_WORDS = re.compile(r"[pP]ooling|\bPooled\b|\"vectors\"")


def test_embeddings_are_named_only_where_the_architecture_says_that_a_kind_is_entered():
    files = {str(path.relative_to(PACKAGE)): path for path in PACKAGE.rglob("*.py")}
    others = (name for name in files if not ITS_OWN.search(name))
    naming = {name for name in others if ITS_WORDS.search(files[name].read_text("utf-8"))}
    page = (ROOT / "docs/architecture.md").read_text("utf-8")
    section = page.partition("**A kind of request**")[2].partition("\n**")[0]
    lists = section.partition("| edit |")[2]
    adapters = {name for name in naming if name.startswith("worker/adapters/")}
    assert naming - adapters == set(re.findall(r"^\| `(\S+\.py)`", lists, re.M))
    assert all(len(ITS_WORDS.findall(files[name].read_text("utf-8"))) == 1 for name in adapters)
