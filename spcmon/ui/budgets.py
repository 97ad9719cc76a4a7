"""Each channel's time in alarm and use of its budget, since its present baseline began."""

from collections.abc import Sequence

from spcmon.alarms.budget_use import BudgetUse
from spcmon.store.entries import Channel
from spcmon.store.reader import Reader


def measure(reader: Reader, channels: Sequence[Channel]) -> dict[str, BudgetUse]:
    """Leaves out the channels that have not been watched yet."""
    names = [channel.name for channel in channels]
    kept, watched = reader.kept_rows(names), {}
    for channel, rows in zip(channels, kept, strict=True):
        if (baseline := channel.baseline) and not baseline.problem:
            # A learning channel's versions are one baseline, as old as its history.
            began = baseline.row + 1 - (baseline.points if baseline.is_learning else 0)
            if rows := range(max(began, rows.start), rows.stop):
                watched[channel.name] = rows
    alarms = reader.pattern_alarm_rows({name: rows.start for name, rows in watched.items()})
    return {
        channel.name: BudgetUse.measure(
            alarms[channel.name],
            rows,
            len(rows) if channel.settings.judges_each_sample else None,
            channel.baseline,
        )
        for channel in channels
        if channel.baseline and (rows := watched.get(channel.name, range(0)))
    }
