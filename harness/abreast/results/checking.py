"""The result of `abreast check`, on disk after every check."""

from abreast.results.excuses import counts
from abreast.results.recorder import Recorder


class CheckRecorder(Recorder):
    def _conclude(self) -> None:
        summary = self.result.summary
        summary.verdict = "regression" if any(map(counts, summary.checks)) else "pass"
        if all(check.status == "skipped" for check in summary.checks):
            summary.verdict = "inconclusive"
            self.warn("Every check was skipped, so nothing is known; choose others.")
