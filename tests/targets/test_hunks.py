import pytest

from abreast.errors import BadInput
from abreast.targets.git import Repository
from abreast.targets.hunks import commit_by_hunk
from repositories import Scratch

pytestmark = pytest.mark.usefixtures("own_cache")


def test_the_commits_add_up_to_the_diff_whatever_it_holds_and_are_the_same_again():
    scratch, lines = Scratch("pkg"), [f"line {number}\r\n".encode() for number in range(40)]
    (script := scratch.package / "é and space.py").write_bytes(b"".join(lines))
    scratch.edit("gone.py", "", "no line break")
    good = scratch.commit()
    script.write_bytes(b"".join([b"\xff\n", *lines[:20], b"@@ -1 +1 @@\n", *lines[20:39]]))
    script.chmod(0o755)
    (scratch.package / "gone.py").unlink()
    (scratch.package / "kernel.so").write_bytes(bytes(range(256)))
    bad, source = scratch.commit(), Repository(scratch.root)
    clone, first, last = commit_by_hunk(source, (good, bad))
    assert clone.find(f"{last}^{{tree}}") == source.find(f"{bad}^{{tree}}")
    subjects = clone.run("log", "--reverse", "--format=%s", f"{first}..{last}").splitlines()
    assert subjects[1:] == [
        "the change to pkg/kernel.so",
        *(f"the hunk at pkg/é and space.py:{line}" for line in (1, 22, 42)),
    ]
    assert commit_by_hunk(source, (good, bad))[2] == last
    with pytest.raises(BadInput, match="hold the same files"):
        commit_by_hunk(source, (bad, "."))
