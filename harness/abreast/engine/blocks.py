"""Who holds which block of the KV cache. Blocks are shared until one of their holders writes."""

import hashlib
from array import array
from collections import OrderedDict

from abreast.engine.sequence import Sequence


class BlockPool:
    def __init__(self, size: int, block_size: int, prefix_caching: bool) -> None:
        self.size, self.block_size, self.prefix_caching = size, block_size, prefix_caching
        self.holders = [0] * size
        self.free = OrderedDict.fromkeys(range(size))  # taken from the front
        self.copies: list[tuple[int, int]] = []  # source and destination, due before the next pass
        self._by_key: dict[bytes, int] = {}
        self._key_of: dict[int, bytes] = {}

    def blocks_for(self, tokens: int) -> int:
        return -(-tokens // self.block_size)

    def reserve(self, seq: Sequence, extra: int = 0) -> bool:
        """Takes room for the pending tokens and `extra` more: all of it, or nothing."""
        writing = seq.computed // self.block_size
        shared = writing < len(seq.blocks) and self.holders[seq.blocks[writing]] > 1
        missing = max(0, self.blocks_for(len(seq.tokens) + extra) - len(seq.blocks))
        if missing + shared > len(self.free):
            return False
        if shared:
            self.unshare(seq, writing)
        seq.blocks += [self._take() for _ in range(missing)]
        return True

    def unshare(self, seq: Sequence, place: int) -> None:
        source, seq.blocks[place] = seq.blocks[place], self._take()
        self.holders[source] -= 1
        self.copies.append((source, seq.blocks[place]))

    def hold(self, blocks: list[int]) -> None:
        for block in blocks:
            self.holders[block] += 1
            self.free.pop(block, None)

    def release(self, seq: Sequence) -> None:
        # Backwards, so that a prefix is evicted from its end.
        for block in reversed(seq.blocks):
            self.holders[block] -= 1
            if not self.holders[block]:
                self.free[block] = None
                self.free.move_to_end(block, last=block in self._key_of)
        seq.blocks, seq.computed = [], 0

    def adopt_prefix(self, seq: Sequence) -> None:
        """Takes over cached blocks. The last token is always computed, for its logits."""
        for key in self._keys(seq, len(seq.tokens) - 1):
            if key not in self._by_key:
                break
            seq.blocks.append(self._by_key[key])
        self.hold(seq.blocks)
        seq.computed = len(seq.blocks) * self.block_size

    def publish(self, seq: Sequence, since: int) -> None:
        """Offers the blocks that were filled from position `since` on."""
        first = since // self.block_size
        keys = self._keys(seq, seq.computed)[first:]
        for key, block in zip(keys, seq.blocks[first:], strict=False):
            if key not in self._by_key:
                self._by_key[key], self._key_of[block] = block, key

    def forget_prefixes(self) -> None:
        self._by_key.clear()
        self._key_of.clear()

    def _take(self) -> int:
        block, _ = self.free.popitem(last=False)
        if block in self._key_of:
            self.evict(block)
        self.holders[block] = 1
        return block

    def evict(self, block: int) -> None:
        del self._by_key[self._key_of.pop(block)]

    def _keys(self, seq: Sequence, tokens: int) -> list[bytes]:
        keys, size = seq.block_keys, self.block_size
        full = tokens // size if self.prefix_caching else 0
        for place in range(len(keys), full):
            held = seq.tokens[place * size : (place + 1) * size]
            keys.append(block_key(keys[-1] if keys else b"", held))
        return keys[:full]


def block_key(previous: bytes, tokens: list[int]) -> bytes:
    """Returns a hash of a block and of every token before it."""
    return hashlib.sha256(previous + array("q", tokens).tobytes()).digest()
