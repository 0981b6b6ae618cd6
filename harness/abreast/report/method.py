"""What was run, and on what."""

from collections.abc import Iterator

from abreast.kinds import KINDS
from abreast.report import text
from abreast.results.result import Result
from abreast.system.dotted import flatten
from abreast.system.text import counted, pairs

_LONGEST_SETUP = 60  # characters; a longer one goes by the name of its first case


def workloads(result: Result) -> list[str]:
    """Returns a sentence for each case, or one for all if they share their work."""
    sentences = {case.name: KINDS[case.kind].described(case) for case in result.timed_cases}
    if len(alike := set(sentences.values())) == 1:
        return list(alike)
    return [f"{name}: {sentence}" for name, sentence in sentences.items()]


def environment(result: Result) -> Iterator[str]:
    """Yields the machine, and the versions and settings of each distinct launch."""
    host = result.host
    rest = f"{text.size(host.memory_bytes)}, {'; '.join(host.gpus) or 'no GPU'}, "
    known = rest if host.memory_bytes else ""  # an imported file does not say
    yield (
        f"{host.processor}, {counted(host.cores, 'core')}, {known}{host.system}. "
        f"abreast {result.abreast_version}, {result.started}."
    )
    for case in result.cases:
        if node := case.host:
            gpus = "; ".join(node.gpus) or "no GPU"
            cores = counted(node.cores, "core")
            yield f"{case.name} ran on a node: {node.processor}, {cores}, {gpus}."
    texts = {target.name: target.text for target in result.targets}
    baseline = result.targets[0].name
    # Every twin has settings of its own, which the result keeps.
    launches = result.launches[: len(texts)] if not result.timed_cases else result.launches
    descriptions = (
        f"{texts.get(launch.target, launch.target)}: Python {launch.python}, "
        + "".join(f"{name} {version}, " for name, version in launch.packages.items())
        + (f"commit {launch.commit}, " if launch.commit else "")
        + (f"sources {launch.source_digest}, " if launch.source_digest else "")
        + (f"{counted(launch.threads, 'thread')}, " if launch.threads else "")
        + f"with {pairs(launch.settings) or 'no settings'}."
        for launch in sorted(launches, key=lambda launch: launch.target != baseline)
    )
    yield from dict.fromkeys(descriptions)


def setups(result: Result) -> dict[str, str]:
    """Returns the words that follow a target's name in each case: the options that cases vary."""
    tables = {c.name: {"model": c.model} | flatten(c.settings.options) for c in result.cases}
    first = tables[result.main.name]
    varied = {k for each in tables.values() for k in each | first if each.get(k) != first.get(k)}
    words = {
        name: "".join(f", {k.split('.', 1)[-1]}={v}" for k, v in table.items() if k in varied)
        for name, table in tables.items()
    }
    if max(map(len, words.values())) <= _LONGEST_SETUP:
        return words
    first_case = {setup: name for name, setup in reversed(words.items())}
    return {name: f", as for {first_case[setup]}" for name, setup in words.items()}
