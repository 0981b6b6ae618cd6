import base64
import io
import json
from pathlib import Path
from types import SimpleNamespace

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pyarrow import parquet

from abreast.checks import images
from abreast.checks.judge import Judge
from abreast.checks.rules import violations
from abreast.errors import BadInput, Unsupported
from abreast.model.checkpoint import find_checkpoint
from abreast.model.tokenizer import Vocabulary
from abreast.plan.scenarios import plan_scenarios, read_suite
from abreast.results.findings import Answer, Probe
from abreast.worker.images import as_openai, opened, sources_of
from abreast.workload.dataset import Dataset
from abreast.workload.images import image_chat
from support import all_written, invoke, repeat, stored, write_rows

IDEFICS = "twin:Idefics3ForConditionalGeneration"


def picture(mode="RGB", colour="red", **saving):
    Image.new(mode, (6, 4), colour).save(file := io.BytesIO(), "PNG", **saving)
    return file.getvalue()


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def read(path):
    """Each row's parts: a text, or the name of an image's file."""
    dataset = Dataset(Path(path), sees=True)
    chats = [json.loads(prompt.image_chat or "[]") for _, prompt in dataset.prompts()]
    parts = [[part for message in chat for part in message["content"]] for chat in chats]
    return [[p.get("text") or Path(p["source"]).name for p in row] for row in parts], dataset


def planned(model=IDEFICS, **keys):
    given = {f"workload.{key}": value for key, value in keys.items()}
    suite = read_suite("throughput", given | {"model": model, "targets": ["transformers"]})
    [case], warnings = plan_scenarios(suite)
    return case, " ".join(warnings)


def user(*parts):
    return {"messages": [{"role": "user", "content": list(parts)}]}


def text(words):
    return {"type": "text", "text": words}


def url(where):
    return {"type": "image_url", "image_url": {"url": where}}


def test_each_layout_gives_its_images_in_their_places():
    rows = [
        user(text("a"), url("one.png"), text("b"), url("file://two.png")),
        user({"type": "image"}, text("c")) | {"images": ["one.png"]},
        {"conversations": [{"from": "human", "value": "d\n<image>"}], "image": "one.png"},
        {"question": "e", "Image Path": " two.png "},
        {"prompt": "f"},
    ]
    found, dataset = read(write_rows("a.jsonl", rows))
    assert found == [
        ["a", "one.png", "b", "two.png"],
        ["one.png", "c"],
        ["d", "one.png"],
        ["two.png", "e"],
        [],
    ]
    assert not dataset.unused.counts


def test_a_file_is_looked_for_beside_the_dataset_and_parquet_may_hold_the_image():
    Path("data").mkdir()
    Path("data/a.csv").write_text("prompt,image\nWhat?,pictures/one.png\n")
    table = pa.table({"question": ["What?"], "image": [{"bytes": picture(), "path": None}]})
    parquet.write_table(table, "data/b.parquet")
    [[(_, beside)], [(_, inside)]] = (
        Dataset(Path("data", name), sees=True).prompts() for name in ("a.csv", "b.parquet")
    )
    assert sources_of(beside.image_chat) == [str(Path("data/pictures/one.png").absolute())]
    assert opened(*sources_of(inside.image_chat)).getpixel((0, 0)) == (255, 0, 0)


def test_rows_whose_images_cannot_be_had_are_counted_with_their_cause():
    Path("one.png").write_bytes(picture())
    Path("cut.png").write_bytes(picture()[:40])
    names = ["one.png", "https://127.0.0.1/a.png", "missing.png", "cut.png", 7]
    rows = [{"prompt": "<image><image>", "image": "one.png"}]
    rows += [{"prompt": "What?", "image": name} for name in names]
    case, warnings = planned(dataset=str(write_rows("a.jsonl", rows)))
    assert case.workload.images == [1]
    for cause in (
        "fewer images",
        "does not fetch",
        "not exist",
        "cannot be read",
        "neither a file",
    ):
        assert cause in warnings


def test_a_model_of_text_leaves_out_rows_with_images_and_a_column_of_them():
    rows = [user(url("one.png"), text("a")), {"prompt": "b", "image": "https://127.0.0.1/a.png"}]
    case, warnings = planned("tiny", dataset=str(write_rows("a.jsonl", rows)))
    assert case.workload.images == [0]
    assert "an image, which the model does not take" in warnings
    assert "left unused: image" in warnings


def test_random_images_have_their_sizes_and_are_shared_as_asked():
    case, warnings = planned(images=["40 X 30", "8x90"], num_prompts=4, distinct_images=2)
    sets = [sources_of(request.image_chat) for request in case.workload.requests]
    assert [opened(source).size for source in sets[0]] == [(40, 30), (8, 90)]
    assert (sets[:2], warnings) == (sets[2:], "")
    assert opened(sets[0][0]) != opened(sets[1][0])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"images": ["640"]}, "a width and a height"),
        ({"images": ["8x8"], "model": "tiny"}, "takes no images"),
        ({"images": ["8x8"], "dataset": "chat"}, "is for random prompts"),
        ({"images": ["8x8"], "turns": 2, "num_prompts": 1}, "turns does not go with images"),
        ({"images": ["9999x9999"], "num_prompts": 100}, "over the limit"),
    ],
)
def test_what_cannot_be_asked_is_refused_with_its_cause(keys, cause):
    with pytest.raises(BadInput, match=cause):
        planned(**keys)


@given(st.integers(0, 2**48), st.integers(1, 40), st.integers(1, 40))
def test_a_salt_changes_an_images_bytes_and_none_of_its_pixels(salt, width, height):
    chat = image_chat(source := f"random:{width}x{height}:1")
    one, other = (as_openai(chat, s)[0]["content"][0]["image_url"]["url"] for s in (salt, salt + 1))
    assert one != other
    assert opened(one).tobytes() == opened(other).tobytes() == opened(source).tobytes()


def test_an_image_is_turned_upright_and_is_white_where_it_is_transparent():
    (turned := Image.Exif())[0x0112] = 6
    image = opened(data_url(picture("RGBA", (0, 0, 0, 0), exif=turned)))
    assert (image.size, image.getpixel((0, 0))) == ((4, 6), (255, 255, 255))


@pytest.mark.engine
@pytest.mark.parametrize("family", ["Llava", "LlavaNext", "Gemma3", "Idefics3"])
def test_a_twins_answer_depends_on_its_image(family):
    import numpy as np

    from abreast.worker.reference import write_logits
    from abreast.worker.scored import Scored

    twin = f"twin:{family}ForConditionalGeneration"
    case, _ = planned(twin, images=["70x50"], num_prompts=2, input_len=4)
    tokens = [*case.workload.requests[0].prompt, 5]
    texts = [Scored(tokens, 1, None, request.image_chat) for request in case.workload.requests]
    write_logits(str(case.checkpoint.folder), "cpu", "float32", False, [], texts, "rows")
    one, other = np.fromfile("rows", np.float32).reshape(2, -1)
    assert np.abs(one - other).max() > 0.05


@pytest.mark.engine
def test_a_cache_that_forgets_the_image_fails_the_gate_and_keeps_it_private(vllm_clone):
    secret = data_url(picture(colour="teal"))
    write_rows("mine.jsonl", [user(url(secret), text("the password is swordfish"))])
    Path("suite.toml").write_text(
        Path("suite.toml").read_text()
        + f"""
        [scenarios.images]
        model = "{IDEFICS}"
        workload = {{ dataset = "mine.jsonl", num_prompts = 1, output_len = 64 }}
        options.vllm = {{ enable_prefix_caching = true, block_size = 32 }}
        gate = {{ words = "mm_", proof = "encoded_images" }}
        checks.shrink = "1ms"
        """
    )
    keys = '"mm", mm_feature.identifier,'
    vllm_clone.edit("v1/core/kv_cache_utils.py", keys, '"mm", mm_feature.modality,')
    assert invoke("compare", "suite.toml", "--output=r.json", "--budget=1ms").exit_code == 1
    [failure] = stored().summary.failures
    assert (failure.case, failure.name) == ("images", "images")
    assert repeat(failure.evidence.command).exit_code == 1
    assert invoke("share", "r.json", "shared").exit_code == 0
    written = all_written("shared") + Path("r.md").read_text()
    assert "swordfish" not in written
    assert secret[-30:] not in written


@pytest.mark.engine
@pytest.mark.thorough
@pytest.mark.parametrize("engine", ["vllm", "vllm-serve"])
def test_vllm_is_right_with_two_images_in_a_request(vllm_target, engine):
    target = f"--target={vllm_target.replace('vllm', engine, 1)}"
    flags = f"--model={IDEFICS}", "--image=70x50", "--image=40x40", "--num-prompts=2"
    assert invoke("check", target, *flags, "--only=images", "--output=r.json").exit_code == 0


def test_another_count_of_tokens_for_an_image_is_a_fault():
    probe = Probe(prompt=(5, 5, 7), max_tokens=1, image_chat=image_chat("random:8x8:0"))
    judge = Judge(Vocabulary(find_checkpoint("tiny", Path())), None, "cpu", "float32")
    found = [violations(judge, [probe], [[Answer([9], prompt_tokens=n)]]) for n in (3, 4)]
    assert [[each.rule for each in one] for one in found] == [[], ["template"]]


def test_images_are_not_judged_where_only_one_side_has_torchvision(monkeypatch):
    monkeypatch.setattr(images, "find_spec", lambda _: None)
    launch = SimpleNamespace(packages={"transformers": "5", "torchvision": "1"})
    with pytest.raises(Unsupported, match="abreast lacks torchvision"):
        images._check_resizing(SimpleNamespace(launch=launch))
