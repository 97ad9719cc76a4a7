"""What an engineer does about a baseline."""

import numpy as np

from spcmon.engine.inputs import Exclude, Rebaseline
from spcmon.patterns.settings import Earlier
from spcmon.store.entries import Approve
from spcmon.ui.actions.plan import Plan, Reason, RefusalError, channel_named, span_samples
from spcmon.ui.clock import now
from spcmon.ui.view import Site


def rebaseline(site: Site, who: str, channel: str, start: str, end: str, reason: Reason) -> Plan:
    samples = span_samples(site, channel, start, end)
    if not np.ptp(samples.value):
        raise RefusalError("every sample in the span has the same value")
    earlier = Earlier(
        tuple(samples.value.tolist()), float(np.median(np.diff(samples.time))) or None
    )
    why = f"{reason} (from {start} to {end})"
    done = f"The baseline is now these {len(samples):,} points."
    return Plan([Rebaseline((channel,), who, now(), why, earlier)], done)


def exclude(site: Site, who: str, channel: str, start: str, end: str, reason: Reason) -> Plan:
    span = site.clock.span(start, end)
    if span is None:
        raise RefusalError("the span needs a start and a later end")
    return Plan([Exclude(channel, *span, who, now(), reason)], "The limits are worked out anew.")


def approve(site: Site, who: str, channel: str, version: int) -> Plan:
    baseline = channel_named(site, channel).baseline
    if baseline is None or baseline.version != version:
        raise RefusalError("the baseline has changed since you looked at it")
    return Plan([Approve((channel,), who, now())], "Approved.")
