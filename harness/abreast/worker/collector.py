"""Keeping the garbage collector out of an engine's start, and giving it back for the trials."""

import gc

_NEVER = 2**30


class Collector:
    """Whatever the engine itself does to the collector stands."""

    def __init__(self) -> None:
        self._threshold = gc.get_threshold()[0]
        self._marker = list[None]()  # goes out of the collector's sight if anything freezes it

    def pause(self) -> None:
        """Stops automatic collections, which would scan a growing heap again and again."""
        gc.set_threshold(_NEVER)

    def set_imports_aside(self) -> None:
        """Hides what exists now from the collections that an engine asks for as it starts.

        They take a third of vLLM's start, in which a fork also copies every page that they touch.
        """
        if not self._is_frozen():
            gc.collect()
            gc.freeze()
            self._marker = []

    def resume(self) -> None:
        """Undoes both."""
        if gc.get_threshold()[0] == _NEVER:
            gc.set_threshold(self._threshold)
        if not self._is_frozen():
            gc.unfreeze()

    def _is_frozen(self) -> bool:
        return not any(each is self._marker for each in gc.get_objects())
