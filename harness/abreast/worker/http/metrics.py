"""What a server publishes at /metrics, in Prometheus's format."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection
from contextlib import suppress

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from .address import Address


def read_metrics(address: Address, names: Collection[str]) -> list[Sample]:
    """Returns the samples with these names. A server that publishes none has none."""
    with suppress(OSError, ValueError):
        lines = address.fetch("/metrics")[1].decode().splitlines() if names else []
        # Most of the page is histograms, and it is read twice for each trial.
        text = "\n".join(line for line in lines if line.startswith(tuple(names)))
        families = text_string_to_metric_families(text)
        return [sample for family in families for sample in family.samples if sample.name in names]
    return []


def read_counters(address: Address) -> Counter[str]:
    """Returns every counter that it publishes, summed over its labels and rounded up."""
    sums = defaultdict[str, float](float)
    with suppress(OSError, ValueError):
        families = text_string_to_metric_families(address.fetch("/metrics")[1].decode())
        for sample in (sample for family in families for sample in family.samples):
            if sample.name.endswith(("_total", "_count")) and math.isfinite(sample.value):
                sums[sample.name] += sample.value
    return Counter({name: math.ceil(total) for name, total in sums.items()})
