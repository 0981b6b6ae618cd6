import argparse
import fractions
import json
from pathlib import Path

import pytest
import torch

from abreast.engine.sequence import SamplingParams
from abreast.errors import BadInput
from abreast.images.checkpoint import find_llamagen
from abreast.images.shapes import SIZES, TINY_DECODER, Gpt
from abreast.suite.settings import ImageSettings
from abreast.worker.llamagen.decoder import Decoder
from abreast.worker.llamagen.model import LlamaGen, read_weights
from engines import DEVICES, generate, logits_of, make_engine
from support import checks, invoke, stored

# What LlamaGen's own code gives for the tiny model's weights and the classes 7 and 60.
CODES = {
    -1: [
        [474, 32, 142, 162, 170, 301, 190, 30, 71, 343, 225, 216, 184, 350, 433, 193],
        [125, 53, 491, 292, 292, 500, 137, 282, 92, 435, 113, 292, 500, 137, 282, 337],
    ],
    1: [
        [474, 32, 142, 288, 208, 241, 476, 144, 360, 348, 460, 272, 273, 126, 276, 404],
        [125, 53, 491, 307, 497, 282, 184, 216, 344, 261, 216, 344, 261, 216, 88, 214],
    ],
}
ODD = Gpt(width=48, layers=1, heads=2, mlp_width=64, codes=32, classes=10)


def find(**settings):
    return find_llamagen(ImageSettings(**settings), Path(), Path())


def weights(shape):
    generator = torch.Generator().manual_seed(0)
    return {name: torch.randn(size, generator=generator) for name, size in shape.tensors().items()}


def images(*targets, flags=("--model=tiny",)):
    sides = (f"--target={target}" for target in targets)
    return invoke("run", "image", *sides, "--repeats=1", "--output=r.json", *flags)


def test_parameter_counts_are_the_published_ones():
    published = [110_888_448, 342_910_976, 774_699_520, 1_410_972_672, 3_096_659_200, 3_893_027_840]
    assert [size.parameters for size in SIZES.values()][:6] == published


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("interval", CODES)
def test_the_reference_and_builtin_give_the_authors_codes_and_the_same_logits(interval, device):
    folder = find(gpt_model="tiny", cfg_interval=interval).folder
    ids = [[label, *codes[:-1]] for label, codes in zip((7, 60), CODES[interval], strict=True)]
    plain = LlamaGen(str(folder), device, "float32").guided_logits(torch.tensor(ids, device=device))
    assert plain.argmax(-1).tolist() == CODES[interval]
    for block_size in (4, 128):  # gathered, and read in place
        engine = make_engine(folder, device=device, block_size=block_size)
        torch.testing.assert_close(logits_of(engine, ids[0], 1), plain[0].cpu(), atol=1e-4, rtol=0)


def test_guidance_survives_preemption_in_builtin():
    engine = make_engine(find(gpt_model="tiny").folder, block_size=4, num_gpu_blocks_override=6)
    outputs = generate(engine, [([label], SamplingParams(16)) for label in (60, 7, 60)])
    assert [held[0].output for held in outputs] == [CODES[-1][place] for place in (1, 0, 1)]
    assert engine.counters["preemptions"]


def test_the_decoder_gives_the_authors_pixels():
    decoder = Decoder(str(find(gpt_model="tiny").decoder), "cpu")
    pixels = decoder.pixels(torch.arange(16).view(1, 4, 4))[0, :, [0, 9], [0, 13]]
    theirs = [-0.001818, -0.677470, -0.098674, -0.064887, -0.178706, -0.357650]
    assert pixels.flatten().tolist() == pytest.approx(theirs, abs=1e-4)


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize(
    "layout",
    [
        lambda held: held,
        lambda held: {"model": held, "optimizer": {}, "args": argparse.Namespace(lr=1e-4)},
        lambda held: {"module": held},
        lambda held: {"state_dict": {f"module._orig_mod.{k}": v for k, v in held.items()}},
    ],
    ids=["fsdp", "ddp", "deepspeed", "wrapped"],
)
def test_every_layout_loads_and_a_saved_buffer_gives_the_shape(layout):
    held = weights(ODD)
    torch.save(layout(held | {"freqs_cis": torch.zeros(37, 12, 2)}), "gpt.pt")
    checkpoint = find(gpt_ckpt="gpt.pt")
    config = json.loads((checkpoint.folder / "config.json").read_text())
    assert (config["head_dim"], checkpoint.image.grid, checkpoint.decoder) == (24, 6, None)
    torch.testing.assert_close(read_weights(str(checkpoint.folder)), held)


@pytest.mark.usefixtures("own_cache")
@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        ({}, {"n_head": None}, "pass --set image.n_head"),
        ({}, {"n_head": 5}, "does not split into 5 heads"),
        ({}, {"gpt_model": "GPT-L"}, "1 layers of width 48, not 24 of width 1024"),
        ({"norm.weight": None}, {}, "it lacks norm.weight"),
        ({"output.weight": torch.ones(9, 48)}, {}, r"output.weight is \[9, 48\], not \[32, 48\]"),
        ({"output.weight": torch.zeros(32, 48)}, {}, "is untrained"),
        ({"args": argparse.Namespace(image_size=256)}, {"image_size": 384}, "grid of 16 by 16"),
        ({"extra": fractions.Fraction(1)}, {}, "holds a fractions.Fraction"),
        ({}, {"vq_ckpt": "vq.pt"}, "has 512 codes and the transformer 32"),
        ({}, {"vq_ckpt": "gpt.pt"}, "has no quantize.embedding.weight"),
        ({}, {"gpt_ckpt": "cut.pt"}, "is no checkpoint, or is damaged"),
        ({}, {"gpt_ckpt": "./absent.pt"}, "does not exist"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused_with_the_mismatch(change, settings, words):
    torch.save({k: v for k, v in (weights(ODD) | change).items() if v is not None}, "gpt.pt")
    torch.save({"model": weights(TINY_DECODER)}, "vq.pt")
    Path("cut.pt").write_bytes(Path("gpt.pt").read_bytes()[:999])
    with pytest.raises(BadInput, match=words):
        find(**{"gpt_ckpt": "gpt.pt", "n_head": 2} | settings)


@pytest.mark.usefixtures("own_cache")
def test_a_name_is_fetched_from_the_hub_and_gives_the_grid(monkeypatch):
    asked = []
    torch.save(weights(ODD), "blob")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *a: asked.append(a) or "blob")
    assert find(gpt_ckpt="c2i_B_256.pt", n_head=2).image.grid == 16
    assert find(gpt_ckpt="me/mine/sub/own.pt", n_head=2).image.grid == 24
    assert asked == [("FoundationVision/LlamaGen", "c2i_B_256.pt"), ("me/mine", "sub/own.pt")]


@pytest.mark.engine
@pytest.mark.usefixtures("own_cache")
def test_a_checkpoint_with_no_published_shape_or_decoder_gives_its_codes():
    torch.save({"model": weights(ODD)}, "gpt.pt")
    keys = ("image.class_labels=[0,3]", "image.n_head=2", "image.grid_size=6")
    done = images(
        "builtin", flags=("--gpt-ckpt=gpt.pt", "--from-fsdp", *(f"--set={k}" for k in keys))
    )
    [trial] = json.loads(Path("r.json").read_text())["trials"]
    assert [len(output["token_ids"]) for output in trial["outputs"]] == [36, 36]
    assert done.exit_code == 0
    assert "pass --vq-ckpt" in done.stderr


@pytest.mark.engine
def test_swapped_guidance_fails_the_outputs_column():
    images("llamagen", "builtin,fault=guidance-swapped")
    assert checks(stored())["matches-baseline", "builtin"].evidence.rule == "token"
    assert "WRONG; pixels differ by" in Path("r.md").read_text("utf-8")


@pytest.mark.engine
def test_sampled_images_of_another_random_stream_are_judged_right():
    keys = ("sampling.temperature=1.1", "sampling.top_k=40", "sampling.top_p=0.8")
    images(
        "builtin",
        "llamagen",
        flags=("--model=tiny", "--num-prompts=16", *(f"--set={k}" for k in keys)),
    )
    assert (
        "256 tokens fit their distribution"
        in checks(stored())["matches-baseline", "llamagen"].detail
    )


@pytest.mark.engine
def test_head_size_100_on_vllm_matches_the_baseline_under_preemption(any_vllm, monkeypatch):
    monkeypatch.setattr("abreast.system.machine.available_memory", lambda: 1)  # so one at a time
    tight = f"{any_vllm},block_size=32,num_gpu_blocks_override=7,max_model_len=101"
    flags = ("--model=tiny", "--num-prompts=5", "--set=image.grid_size=10")
    done = images("llamagen", tight, flags=(*flags, "--set=measure.memory_limit=8GiB"))
    result = stored()
    assert result.trials_of("default", "vllm")[0].counters["preemptions"]
    assert "same codes; same pixels" in done.stdout
    assert "each ran alone" in done.stderr
    assert [picture.largest_pixel_difference for picture in result.pictures] == [0, 0]
