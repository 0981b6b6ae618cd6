"""GSM8K (Cobbe et al., 2021; MIT licence), fetched from the Hugging Face hub once."""

import json
from pathlib import Path

from abreast.errors import BadInput, first_sentence
from abreast.system.cache import made_once

NAME = "gsm8k"


class NotFetched(BadInput):
    """The hub is out of reach."""


def gsm8k_file(shots: int) -> Path:
    """Returns a task of the first `shots` training questions, and then all the test's."""

    def fill(folder: Path) -> None:
        import huggingface_hub
        import pandas as pd

        try:
            train, test = (
                huggingface_hub.hf_hub_download("openai/gsm8k", name, repo_type="dataset")
                for name in (f"main/{split}-00000-of-00001.parquet" for split in ("train", "test"))
            )
        except Exception as error:  # the hub's client raises its HTTP library's errors too
            raise NotFetched(
                f"GSM8K could not be fetched from Hugging Face ({first_sentence(error)}); pass "
                "--quality with a copy of its test.jsonl."
            ) from error
        rows = pd.concat([pd.read_parquet(train)[:shots], pd.read_parquet(test)]).to_dict("records")
        (folder / "task.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))

    return made_once("datasets", f"{NAME}-{shots}", fill, "GSM8K") / "task.jsonl"
