"""Puts a context or running tag ahead of the values that were sent along with it.

A gateway publishes one scan of its controller topic by topic, in an order of its own. Taken as they
come, the first values of a new product would be judged against the old one's baseline.
"""

import numpy as np

from spcmon.records import SECOND, Batch, Flags

LULL = 0.05  # seconds without a message, which end a scan
LONGEST_HOLD = 0.15  # seconds for which its messages are held


def tags_ahead(batch: Batch, is_tag: Flags, whole: bool) -> Batch:
    """Each tag passes the samples just before it that are dated no earlier than it is.

    If the batch is a `whole` scan, it also passes those that are their channel's only one in it.
    A channel that repeats is too fast for that, and arrival says more.
    """
    alone = whole & (np.bincount(batch.channel)[batch.channel] == 1)
    earliest = batch.time - SECOND  # further apart, they go by different clocks
    latest = batch.time + np.where(alone, round(LONGEST_HOLD * SECOND), 0)
    place = np.arange(len(batch), dtype=float)
    before: dict[int, int] = {}  # each tag's previous sample, which it must not pass
    for at in np.flatnonzero(is_tag[batch.channel]).tolist():
        tag, time = int(batch.channel[at]), batch.time[at]
        start, before[tag] = before.get(tag, -1) + 1, at
        stays = np.flatnonzero((time < earliest[start:at]) | (time > latest[start:at]))
        place[at] = start + (stays[-1] + 1 if len(stays) else 0) - 0.5
    return batch.select(np.argsort(place, kind="stable"))
