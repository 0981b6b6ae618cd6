"""Dataset files: their prompts, and a count of the rows and fields left out."""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

from abreast.errors import BadInput, suggest
from abreast.suite import loras
from abreast.suite.settings import WorkloadSettings
from abreast.system.paths import shipped_datasets, user_path
from abreast.worker.http.logged import GENERATING, IMAGES, full_path
from abreast.workload.agents import AgentTraces, is_of_agents
from abreast.workload.bodies import SAMPLING, check_it_generates, own_sampling
from abreast.workload.columns import Counts, Times
from abreast.workload.conversations import FirstSessions
from abreast.workload.fields import Fields, Unused
from abreast.workload.headers import plain
from abreast.workload.image_rows import RowImages
from abreast.workload.logs import CANCELLATION, has_sessions, read_mark, read_outcome
from abreast.workload.prompts import PROMPT_FIELDS, Prompt, read_prompt
from abreast.workload.requests import Body, body_in, without, without_media
from abreast.workload.rows import AS_IT_IS, NOT_JSON, Filtered, Row, Rows, Unusable, parted
from abreast.workload.traces import Trace, as_trace

MAX_CATEGORIES = 100
# As requests name them.
_LIMITS = ("maxcompletiontokens", "maxtokens", "maxnewtokens", "maxoutputtokens")
_LENGTHS = ("outputtokens", *_LIMITS)
_TIMES = dict.fromkeys(("timestamp", "createdat", "created", "arrivaltime", "arrivedat"))
_TIMES |= {"timestampms": "ms"}
_FORMATS = {"conversations": "sharegpt", "instruction": "alpaca"}
_OBVIOUS = ("prompt", "messages", "turns", "conversations", "instruction")


class Dataset:
    """One pass over a file. The counts and notes are complete once `prompts` is exhausted."""

    _fix = 'give a ShareGPT file, a trace, or JSON Lines such as {"prompt": "Hello"}'

    def __init__(
        self, path: Path, settings: WorkloadSettings = AS_IT_IS, sees: bool = False
    ) -> None:
        """The rows' images are read only for a model that `sees`."""
        self._sees = sees
        self.path, self._settings, self._loras = path, settings, loras.sources(settings.loras)
        self._column = settings.prompt_column and plain(settings.prompt_column)
        known = {self._column} if self._column else PROMPT_FIELDS
        self._rows = rows = Rows(path, lambda names: not known.isdisjoint(names), settings)
        self._lengths = {n: Counts(rows, n, "output's length") for n in _LENGTHS}
        self.has_sessions = has_sessions(rows)
        has_order = settings.time_scale or self.has_sessions
        timed = (name for name in _TIMES if name in rows.columns and has_order)
        times = {name: Times(rows, name, _TIMES[name]) for name in timed}
        self._times = next(((name, each) for name, each in times.items() if each.is_readable), None)
        self.notes = [each.note for each in self._lengths.values() if each.note]
        self.notes += [self._times[1].note] if self._times and self._times[1].note else []
        if rows.format == "lines":
            self.notes.append("Each line is read as one prompt.")
        self.notes += [
            f"None of its first rows has the field {name}, which --drop names."
            for name in settings.drop
            if plain(name) not in {*rows.columns, IMAGES, CANCELLATION} and name[0] != "/"
        ]
        self.categories: dict[str, None] = {}  # in the order met
        self.rows = self.usable = 0
        self.filtered, self.unused = Filtered(), Unused()
        self.for_servers = Unused()  # of the bodies, the fields that only a server is sent
        self._dropped = (*settings.drop, *(() if settings.own_sampling else SAMPLING))
        self.format = rows.format

    @property
    def is_timed(self) -> bool:
        """Whether its rows say when they arrived."""
        return self._times is not None

    @property
    def is_of_requests(self) -> bool:
        """Whether its rows have limits of their own, as requests to a server do."""
        return any(self._rows.columns.get(name) for name in _LIMITS)

    def prompts(self) -> Iterator[tuple[int, Prompt]]:
        """Yields each usable row with its line. Raises BadInput if there is none."""
        origin, first = None, FirstSessions(self._settings)
        for line, row in self._rows:
            if (category := _category_of(row)) and len(self.categories) <= MAX_CATEGORIES:
                self.categories[category] = None
            if self._settings.category not in (None, category):
                continue
            self.rows += 1
            try:
                prompt = self._prompt(row)
            except Unusable as reason:
                self.filtered.add(str(reason), line)
                continue
            if not first.admits(prompt.mark):
                continue
            self.usable += 1
            if prompt.at_us is not None:
                origin = prompt.at_us if origin is None else origin
                prompt = prompt._replace(at_us=prompt.at_us - origin)
            yield line, prompt
        if not self.usable or self.filtered.counts[NOT_JSON] > self.usable:
            raise self._refusal()

    def _prompt(self, row: Row | Unusable) -> Prompt:
        if isinstance(row, Unusable):
            raise row
        outer, nested = parted(row)
        outer, nested = without(outer, self._dropped), nested and without(nested, self._dropped)
        body, row = self._body(outer, nested), outer | (nested or {})
        is_seen = self._sees and (not body or body.can_be_seen)
        images = RowImages(self.path.parent) if is_seen else None
        fields = Fields(images.marked(row) if images else without_media(row) if body else row)
        if body:
            name, prompt = "prompt", self._request(body, fields, is_seen)
        else:
            name, prompt = self._read(fields)
        prompt = images.given_to(prompt, fields) if images else prompt
        at_us = self._times and self._times[1].read(fields.take(self._times[0]))
        if self.is_timed or self.has_sessions:
            cancel_us = prompt.logged.cancel_us if prompt.logged else None
            prompt = prompt._replace(at_us=at_us, mark=read_mark(fields, cancel_us))
        self.format = _FORMATS.get(name, self.format)
        note = f"The prompts are taken from {name}; --prompt-column names another field."
        self.notes += [] if self._column or name in _OBVIOUS or note in self.notes else [note]
        sent = {plain(name) for name in body.fields} if body and self._sends_bodies else ()
        self.unused.add(name for name in fields.unread if plain(name) not in sent)
        self.for_servers.add(name for name in fields.unread if plain(name) in sent)
        return prompt

    @property
    def _sends_bodies(self) -> bool:
        return self._settings.as_logged and self._settings.keeps_prompts

    def _body(self, outer: Row, nested: Row | None) -> Body | None:
        """A table's cells are text, so its rows are never bodies."""
        is_whole = self._rows.format in ("jsonl", "parquet") and not self._column
        return body_in(outer, nested, _TIMES) if is_whole else None

    def _read(self, fields: Fields) -> tuple[str, Prompt]:
        """Returns the name of the field that holds the prompt, and what the row asks for."""
        check_it_generates(fields)
        name, prompt = read_prompt(fields, self._column)
        prompt = self._with_settings(prompt, fields)
        return name, prompt._replace(output_tokens=self._length(fields))

    def _with_settings(self, prompt: Prompt, fields: Fields) -> Prompt:
        sampling = own_sampling(fields)
        samples = sampling.pop("n", 1)
        return prompt._replace(sampling=sampling, samples=samples, lora=self._lora(fields))

    def _request(self, body: Body, fields: Fields, sees: bool) -> Prompt:
        """Returns what a row asks for that is a request to a server, as far as it came."""
        check_it_generates(fields)
        if full_path(body.path) in self._dropped:
            raise Unusable("an endpoint that --drop names")
        outcome = read_outcome(fields, keeps_cancellation=CANCELLATION not in self._dropped)
        prompt = self._with_settings(body.prompt(fields, sees), fields)
        prompt = outcome.applied_to(prompt._replace(output_tokens=self._length(fields)))
        model = fields.take("model")
        return prompt._replace(
            output_tokens=prompt.output_tokens if body.path in GENERATING else 0,
            logged=body.logged(prompt, outcome.cancel_us) if self._sends_bodies else None,
            model=model and str(model),
        )

    def _lora(self, fields: Fields) -> str | None:
        """A request names its adapter as its model. Names are matched as those of fields are."""
        for field in (field for field in ("lora", "model") if self._loras and fields.peek(field)):
            given = str(fields.peek(field))
            alike = [name for name in self._loras if plain(name) == plain(given) != ""]
            if given in self._loras or len(alike) == 1:
                fields.take(field)
                return given if given in self._loras else alike[0]
            if field == "lora" and plain(given) != loras.NONE:
                raise Unusable("an adapter that --lora does not name")
        return None

    def _length(self, fields: Fields) -> int | None:
        for name, counts in self._lengths.items():
            if (value := fields.take(name)) not in (None, ""):
                if not (length := counts.read(value)):
                    raise Unusable("the output's length is 0")
                return length
        return None

    def _refusal(self) -> BadInput:
        if (wanted := self._settings.category) and not self.rows:
            choices = suggest(wanted, self.categories) if self.categories else "it has none."
            return BadInput(f"{self.path} has no category {wanted!r}; {choices}")
        names, asked = [name for name in self._rows.columns if name], self._settings.prompt_column
        if names and ({self._column} if self._column else PROMPT_FIELDS).isdisjoint(names):
            lack = f"no column {asked!r}" if asked else "no usual name for its prompts"
            if (header := self._rows.header) and not header.is_sure:  # it may be a private prompt
                fix = "; add a header, or name the column with --prompt-column."
                return BadInput(f"{self.path} has {lack} in line {header.line}{fix}")
            if self._column:
                return BadInput(f"{self.path} has {lack}; {suggest(self._column, names)}")
            among = ", ".join(names[:20])
            return BadInput(
                f"{self.path} has {lack} among {among}; name theirs with --prompt-column."
            )
        return BadInput(
            f"{self.path} has {'too few' if self.usable else 'no'} usable rows "
            f"({str(self.filtered) or 'it is empty'}); {self._fix}."
        )


def _category_of(row: Row | Unusable) -> str | None:
    value = Fields(row).peek("category") if isinstance(row, dict) else None
    return str(value).strip() if isinstance(value, str | int) else None


def open_dataset(
    path: Path, settings: WorkloadSettings = AS_IT_IS
) -> AgentTraces | Trace | Dataset:
    """Returns a file as a trace if it has a trace's fields, and otherwise as prompts."""
    if path.is_dir() or is_of_agents(Rows(path, lambda _: True)):
        return AgentTraces(path)
    trace = None if settings.prompt_column else as_trace(path, settings)
    return trace or Dataset(path, settings)


def find_dataset(name_or_path: str, relative_to: Path) -> Path:
    """Returns the file of a shipped name or a path. Raises BadInput."""
    shipped = shipped_datasets()
    path = shipped.get(name_or_path) or relative_to / user_path(name_or_path)
    if path.exists():
        return path
    if path.suffix or "/" in name_or_path:
        raise BadInput(f"The dataset {path} does not exist; check the path.")
    raise BadInput(
        f"The dataset {name_or_path!r} is neither a file nor shipped; "
        f"{suggest(name_or_path, [*shipped, 'random'])}"
    )


def categories(path: Path, settings: WorkloadSettings) -> list[str]:
    """Returns a file's categories, in the order met."""
    dataset = Dataset(path, settings.model_copy(update={"category": None}))
    deque(dataset.prompts(), maxlen=0)
    if not 0 < len(dataset.categories) <= MAX_CATEGORIES:
        raise BadInput(
            f"{path} needs a `category` in its rows, with at most {MAX_CATEGORIES} values; "
            "add that, or leave out workload.category."
        )
    return list(dataset.categories)
