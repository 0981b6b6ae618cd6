import pytest

from abreast.worker.engine import Setup
from abreast.worker.vllm.defaults import defaults, server_defaults


@pytest.mark.parametrize(
    ("choose", "blocks", "context"),
    [
        (defaults, None, 228),
        (defaults, 6, 160),
        (server_defaults, None, 840),
        (server_defaults, 20, 608),
        (server_defaults, 2, 100),  # too few for the request, and vLLM is left to say so
    ],
)
def test_the_room_beyond_the_longest_request_ends_where_a_fixed_cache_does(
    tiny, choose, blocks, context
):
    setup = Setup(str(tiny.folder), 0, 1, 100, 100, False, 1)
    options = {"block_size": 32, "num_gpu_blocks_override": blocks}
    assert choose(setup, "cpu", options)["max_model_len"] == context
