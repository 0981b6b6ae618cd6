"""The model of a case, and the weights that each of its targets loads."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from abreast.errors import BadInput, ModelUnfit, first_sentence
from abreast.kinds.base import RequestKind
from abreast.model.checkpoint import Checkpoint, served_checkpoint
from abreast.model.gguf_files import converted, gguf_copy, is_gguf
from abreast.model.loras import find_loras
from abreast.model.sources import ModelSource, Published, ThinTwin
from abreast.model.tokenizer import Tokenizer
from abreast.plan.targets import options_of, own_model
from abreast.suite import loras
from abreast.suite.load import Suite
from abreast.suite.settings import Settings
from abreast.system.paths import user_path
from abreast.targets.syntax import Target


class Models(NamedTuple):
    """Those of one case."""

    original: Checkpoint  # which gives the tokenizer
    copies: dict[str, Checkpoint]  # by a target's `model`


class ModelFinder:
    """It finds each model of a suite once, and collects warnings about them."""

    def __init__(self, suite: Suite, targets: Sequence[Target]) -> None:
        self._suite, self._targets, self.warnings = suite, targets, list[str]()
        self._found: dict[ModelSource, Checkpoint] = {}
        self._copy, self._served = cache(self._checked_copy), None
        remote = [
            target.options for target in targets if target.is_remote and "url" in target.options
        ]
        if remote and "model" not in suite.settings.model_fields_set:
            weights = self._needs_weights(suite.settings)
            self._served, self.warnings = served_checkpoint(remote[0], weights)

    def of(self, settings: Settings, kind: RequestKind) -> Models:
        """Returns the models of a case. Raises ModelUnfit."""
        models, sources = self._weights(settings, kind), loras.sources(settings.workload.loras)
        if not (sources and kind.takes_own_weights):
            return models
        adapters = find_loras(models.original, sources, self._suite.folder_of("workload.loras"))
        copies = {name: replace(each, loras=adapters) for name, each in models.copies.items()}
        return Models(replace(models.original, loras=adapters), copies)

    def _weights(self, settings: Settings, kind: RequestKind) -> Models:
        if settings.is_on_a_twin:
            return Models(self._find(Published(settings.model, Path())), {})
        suite, named = self._suite, [own_model(settings, target) for target in self._targets]
        wants = self._needs_weights(settings), self._revision(settings)
        source = kind.source(
            suite, settings, Published(settings.model, suite.folder_of("model"), *wants)
        )
        if not kind.takes_own_weights:
            return Models(self._served or self._find(source), {})
        folders = [name for name in named if name and not is_gguf(name)]
        if folders and all(named) and "model" not in suite.overridden:
            original = self._find(Published(folders[0], suite.folder_of("targets"), *wants))
            copies = {folders[0]: original}
        else:
            original = self._served or self._find(source)
            copies = {}
        files = []
        for target, name in zip(self._targets, named, strict=True):
            if name and name not in copies:
                copies[name] = self._copy(name, original, target.spec.takes_gguf)
            files += [name] if target.spec.takes_gguf else []
        if settings.thin_model:
            given = next((copies[name].gguf for name in files if name), None)
            thin = self._thin(original, as_llama=bool(files))
            return Models(converted(thin, given, thin=True) if files else thin, {})
        for name in (name for name in files if name and not is_gguf(name)):
            copies[name] = converted(copies[name])
        return Models(converted(original) if None in files else original, copies)

    def _find(self, source: ModelSource) -> Checkpoint:
        if source not in self._found:
            self._found[source] = source.find()
        return self._found[source]

    def _thin(self, original: Checkpoint, as_llama: bool) -> Checkpoint:
        """Only a Llama can be converted for llama.cpp."""
        try:
            return self._find(ThinTwin(original, as_llama))
        except ModelUnfit as error:
            cause = first_sentence(error.__cause__ or error)
            self.warnings.append(
                f"The thin twin of {original.name} is a Llama, since transformers cannot make a "
                f"small model of its architecture ({cause})."
            )
            self._found[ThinTwin(original, as_llama)] = self._find(ThinTwin(original, True))
            return self._found[ThinTwin(original, as_llama)]

    def _checked_copy(self, name: str, original: Checkpoint, takes_gguf: bool) -> Checkpoint:
        folder = self._suite.folder_of("targets")
        if takes_gguf and is_gguf(name):
            copy = gguf_copy(name, folder / user_path(name), original)
            if "model" not in self._suite.overridden:
                self.warnings.append(
                    f"GGUF files are taken for copies of {original.name}, whose tokenizer they "
                    "share; if they were made from another model, pass --model."
                )
            return copy
        copy = self._find(Published(name, folder))
        ours, theirs = (Tokenizer(each).tokens() for each in (original, copy))
        if copy.vocab_size != original.vocab_size or (ours and theirs and ours != theirs):
            raise ModelUnfit(
                f"the model {copy.name} has another vocabulary than {original.name}, so they "
                "cannot be given the same tokens; name its original with --model."
            )
        return copy

    def _needs_weights(self, settings: Settings) -> bool:
        def loads_them(target: Target) -> bool:
            has_a_file = is_gguf(own_model(settings, target) or "")
            return not (target.is_remote or is_dummy(settings, target) or has_a_file)

        return not self._targets or any(map(loads_them, self._targets))

    def _revision(self, settings: Settings) -> str | None:
        """vLLM's option of that name is read too, since engines are only given a folder."""
        given = (options_of(settings, target).get("revision") for target in self._targets)
        revisions = sorted({str(each) for each in (settings.revision, *given) if each})
        if len(revisions) > 1:
            raise BadInput(
                f"All targets run one model, and {' and '.join(revisions)} are two revisions; "
                "pass one, with --revision."
            )
        return next(iter(revisions), None)


def is_dummy(settings: Settings, target: Target) -> bool:
    """Returns whether a target makes up its weights."""
    return options_of(settings, target).get("load_format") == "dummy"
