"""Processes that have imported an engine and start none, so that each start costs only a fork."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from abreast.system.dotted import nest
from abreast.targets.handle import Start, Worker


class _Origin(NamedTuple):
    worker: Worker
    terms: object  # all that is settled as a process starts
    traced: set[str]


class Origins:
    """One for each log, and so for each target. It may outlast several launchers."""

    def __init__(self) -> None:
        self._kept: dict[Path, _Origin] = {}
        self._hash_seed: int | None = None

    def workers(
        self, starts: Sequence[Start], logs: Sequence[Path], hash_seed: int | None
    ) -> list[Worker]:
        """Returns a worker for each start, with its engine imported: all forks, or else none.

        Until `renew`, all have the first hash seed, so that it cancels between the sides.
        """
        self._hash_seed = self._hash_seed or hash_seed
        pairs = list(zip(starts, logs, strict=True))
        forks = list[Worker]()
        try:
            new = [self._spawn(start, log) for start, log in pairs if not self._serves(start, log)]
            imports = [each.worker.prepare(sorted(each.traced)) for each in new]
            if all([answer()["forks"] for answer in imports]):  # noqa: C419
                forks.extend(self._kept[log].worker.fork(start) for start, log in pairs)
                return forks
        except BaseException:  # after which an origin may be in any state
            for fork in forks:
                fork.close()
            self.renew()
            raise
        self._hash_seed = None
        return [self._kept.pop(log).worker.taken_for(start) for start, log in pairs]

    def renew(self) -> None:
        """Ends them all. Forks of one process share its bias, such as where its code lies."""
        kept, self._kept, self._hash_seed = self._kept, {}, None
        for origin in kept.values():
            origin.worker.dismiss()
        for origin in kept.values():
            origin.worker.close()

    def _serves(self, start: Start, log: Path) -> bool:
        origin = self._kept.get(log)
        return bool(origin and origin.terms == _terms(start) and origin.traced >= {*start.traced})

    def _spawn(self, start: Start, log: Path) -> _Origin:
        if old := self._kept.pop(log, None):
            old.worker.close()
        worker = Worker(*start[:3], log, self._hash_seed)
        self._kept[log] = _Origin(worker, _terms(start), {*start.traced})
        return self._kept[log]


def _terms(start: Start) -> object:
    target = start.target
    return target.python, target.engine, nest(start.options).get("env"), start.limits.cores
