"""Scratch git repositories."""

import hashlib
import shutil
import subprocess
from pathlib import Path


class Scratch:
    def __init__(self, place, source=None):
        self.root = Path("repo").absolute()
        self.package = self.root / place
        if source:
            shutil.copytree(source, self.package, ignore=shutil.ignore_patterns("*.so*", "*.pyc"))
        self.package.mkdir(parents=True, exist_ok=True)
        (self.package / "__init__.py").touch()
        self.git("init", "--initial-branch=main")
        self.first = self.commit()

    def git(self, *arguments):
        who = ("-c", "user.name=tests", "-c", "user.email=tests@localhost", "-c", "gc.auto=0")
        command = ["git", "-C", self.root, *who, *arguments]
        return subprocess.check_output(command, text=True).strip()

    def edit(self, name, old, new):
        path = self.package / name
        text = path.read_text("utf-8") if path.exists() else ""
        assert old in text
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text.replace(old, new, 1), "utf-8")

    def commit(self, message="A change"):
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "--no-gpg-sign", "-m", message)
        return self.git("rev-parse", "HEAD")

    def fingerprint(self):
        files = (path for path in self.root.rglob("*") if path.is_file())
        return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}
