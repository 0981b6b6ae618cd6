"""One comment on a GitHub pull request, updated in place."""

import itertools
import json
import os
import re
import urllib.error
import urllib.request
from collections.abc import Iterator
from http.client import HTTPException
from pathlib import Path
from typing import Any

from abreast.errors import BadInput, MeasurementFailed, one_line
from abreast.gate.decision import reopen
from abreast.report import export
from abreast.report.terminal import print_warnings
from abreast.system.terminal import console

_MOST_CHARACTERS = 60_000  # GitHub takes 65,536
_PAGE = 100


class _ReadOnly(MeasurementFailed):
    """The token of a pull request from a fork."""


def comment(path: Path, pull: int | None, commit: str | None, key: str) -> None:
    """Posts a result on the pull request with this number or head, and prints what it did."""
    if (pull is None) == (commit is None):
        raise BadInput("Name the pull request with one of --pull and --commit.")
    markdown, github = export.render([reopen(path)], "markdown"), _GitHub()
    try:
        if number := pull or github.pull_with_head(str(commit)):
            print(f"{github.post(number, markdown, key)} the comment on #{number}.")
        else:
            print("No open pull request has that head any more, so nothing was posted.")
    except _ReadOnly as refusal:
        warning = f"nothing was posted, as with any fork's token. {refusal}"
        print_warnings(console(stderr=True), [warning])


def comment_body(markdown: str, key: str) -> str:
    """Returns a report as a comment that fits, under the mark by which it is found again."""
    # A result may come from a fork: its words must notify nobody, and link nowhere.
    parts = re.split(r"(?ms)(^`{3,}sh\n[^\n]*\n`{3,}$)", markdown)
    parts[::2] = [re.sub(r"@|:(?=//)|(?<=www)\.", "\\g<0>\u2060", part) for part in parts[::2]]
    body = "".join(parts)
    if len(body) > _MOST_CHARACTERS:
        body = body[:_MOST_CHARACTERS].rpartition("\n\n")[0] + "\n\nThe artifact has the rest."
    return f"{_mark(key)}\n{body}"


def _mark(key: str) -> str:
    return f"<!-- abreast-comment {re.sub(r'[^A-Za-z0-9]+', '_', key)} -->"


class _GitHub:
    def __init__(self) -> None:
        for name in ("GITHUB_TOKEN", "GITHUB_REPOSITORY"):
            if not re.fullmatch(r"[!-~]+", os.environ.get(name, "").strip()):
                raise BadInput(f"{name} is not set; export it, as GitHub Actions does.")
        self._api = os.environ.get("GITHUB_API_URL", "https://api.github.com").rstrip("/")
        self._repository = f"/repos/{os.environ['GITHUB_REPOSITORY'].strip()}"

    def pull_with_head(self, commit: str) -> int | None:
        """Searches the list of pull requests, since GitHub's look-up by commit omits forks."""
        pulls = self._pages(f"{self._repository}/pulls?state=open&")
        return next((int(pull["number"]) for pull in pulls if pull["head"]["sha"] == commit), None)

    def post(self, pull: int, markdown: str, key: str) -> str:
        path, body = f"{self._repository}/issues/{pull}/comments", comment_body(markdown, key)
        for comment in self._pages(f"{path}?"):
            if (comment["body"] or "").startswith(_mark(key)) and self._is_ours(comment["user"]):
                self._call("PATCH", f"{self._repository}/issues/comments/{comment['id']}", body)
                return "Updated"
        self._call("POST", path, body)
        return "Posted"

    def _is_ours(self, author: dict[str, Any] | None) -> bool:
        """Anyone can paste the mark into a comment of their own."""
        try:
            return bool(author and author["login"] == self._call("GET", "/user")["login"])
        except _ReadOnly:  # an Action's token is no user
            return bool(author and author["type"] == "Bot")

    def _pages(self, path: str) -> Iterator[dict[str, Any]]:
        for page in itertools.count(1):
            yield from (rows := self._call("GET", f"{path}per_page={_PAGE}&page={page}"))
            if len(rows) < _PAGE:
                return

    def _call(self, method: str, path: str, body: str | None = None) -> Any:
        data = None if body is None else json.dumps({"body": body}).encode()
        kinds = {"Accept": "application/vnd.github+json", "Content-Type": "application/json"}
        request = urllib.request.Request(self._api + path, data, kinds, method=method)
        token = os.environ["GITHUB_TOKEN"].strip()
        request.add_unredirected_header("Authorization", f"Bearer {token}")
        try:
            with urllib.request.urlopen(request, timeout=30) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as error:
            kind = _ReadOnly if error.code == 403 else MeasurementFailed
            raise kind(
                f"GitHub answers {error.code} to {method} {path}; check the pull request's number, "
                "and that the token has pull-requests: write."
            ) from None
        except (OSError, ValueError, HTTPException) as error:
            raise MeasurementFailed(
                f"Cannot reach {self._api} ({one_line(error)}); try again."
            ) from None
