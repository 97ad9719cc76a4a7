"""The chart of one characteristic: its subgroups, its limits and its capability."""

from dataclasses import replace
from datetime import UTC
from typing import TYPE_CHECKING, Any

import numpy as np

from spcmon.charts import wording
from spcmon.charts.chance import instability
from spcmon.charts.panels import plot_run
from spcmon.charts.periods import wall_times
from spcmon.charts.settings import Chart
from spcmon.charts.standard import Standard, UnchartableError, dispersion, estimate, given
from spcmon.charts.subgroups import POINT, Records, fault_of, gather_run
from spcmon.errors import InputError
from spcmon.records import SECOND, Flags, Floats
from spcmon.study.columns import Columns
from spcmon.study.request import Request
from spcmon.study.result import Panel, Study

if TYPE_CHECKING:
    from spcmon.charts.capability import Capability

FEW_POINTS = 20
_MOST_FAULTS = 10
_OVERDISPERSED = 1.5


def study_of(request: Request, chart: Chart, columns: Columns) -> Study:
    notes = list(columns.run.notes)
    values, subgroups = _gather(chart, columns, notes)
    lead = int(chart.type == "mr")  # the first value has no moving range, so it is no point
    baseline, left_out, reasons = baseline_of(request, columns, len(subgroups) - lead, notes)
    if baseline == len(left_out) and _ends_short(chart, subgroups):
        left_out[-1] = True
        reasons.append((baseline, baseline, "it is incomplete"))
    kept = np.concatenate([np.ones(lead, np.bool_), ~left_out[:baseline]])
    standard, learned = _standard(request, chart, subgroups[: len(kept)], kept, columns)
    plots = [panel[lead:] for panel in plot_run(chart, standard, subgroups)]
    own = np.flatnonzero(kept[lead:]) if left_out.any() else slice(baseline)
    unstable = instability(chart, [panel[own] for panel in plots])
    sizes = subgroups["size"][lead:]
    panels = [
        Panel(name, panel, _centre(chart, panel[own], sizes[own]), _defined(chart, number))
        for number, (name, panel) in enumerate(zip(wording.statistics(chart), plots, strict=True))
    ]
    if chart.type == "cusum":
        panels[0].center = standard.centre
    if learned and unstable:
        notes.append(f"the baseline is not stable: {unstable}; find the causes and --exclude them")
    if learned and baseline < FEW_POINTS:
        notes.append(f"limits from only {baseline} points are provisional")
    if chart.counts and not standard.sigma_z:
        _note_dispersion(chart, standard, subgroups[own], notes)
    sigma = standard.sigma * (float(sizes[own].mean()) ** 0.5 if chart.type == "np" else 1)
    study = Study(
        type=chart.type,
        title=f"{chart.title} of {', '.join(columns.names)}",
        columns=columns,
        panels=panels,
        rows=subgroups["row"][lead:],
        sizes=sizes,
        baseline=baseline * learned,
        left_out=left_out,
        reasons=reasons,
        sigma=sigma,
        estimator=standard.estimator,
        unstable=unstable,
        more=_particulars(chart, standard),
        notes=notes,
    )
    if not chart.counts:
        members = np.repeat(kept, subgroups["size"][: len(kept)].astype(np.int64))
        study.capability = _capability(request, study, values[: len(members)][members])
    return study


def baseline_of(
    request: Request, columns: Columns, count: int, notes: list[str]
) -> tuple[int, Flags, list[tuple[int, int, str]]]:
    """How many points it has, a flag for each point that is left out of it, and why."""
    if count < 1:
        problem = f'"{columns.names[0]}" has too few good values to plot'
        raise InputError(columns.run.place, problem, "check the file and --value")
    baseline = min(int(request.baseline or count), count)
    if baseline < (request.baseline or 0):
        notes.append(f"there are only {count:,} points, so the baseline is all of them")
    left_out, reasons = np.zeros(count, np.bool_), request.exclusions(baseline)
    for first, last, _ in reasons:
        left_out[first - 1 : last] = True
    return baseline, left_out, reasons


def note_missing(missing: Flags, what: str, notes: list[str]) -> None:
    if count := np.count_nonzero(missing):
        first = f"data row {int(np.argmax(missing.reshape(len(missing), -1).any(axis=1))) + 1:,}"
        where = f"{what} is" if count == 1 else f"{what}s are"
        notes.append(f"{count:,} {where} missing or bad, and not plotted; the first is in {first}")


def _gather(chart: Chart, columns: Columns, notes: list[str]) -> tuple[Floats, Records]:
    """The good values in the order in which they are plotted, and their subgroups."""
    good, by = ~np.isnan(columns.values), chart.subgroup
    note_missing(~good, "value", notes)
    rows, values, ids = np.flatnonzero(good) // good.shape[1], columns.values[good], columns.ids
    if by and by.seconds and not columns.run.timed:
        problem = "it has no times to form subgroups by"
        raise InputError(columns.run.place, problem, "give --time-column, or --subgroup a count")
    if by and by.seconds:
        shown = wall_times(columns.times, columns.run.zone or UTC)
        ids = (shown // round(by.seconds * SECOND)).astype(np.float64)
        chart = replace(chart, subgroup=replace(by, seconds=None, by="period"))
    elif by and ids is None and (by.by or not good.all()):
        # Each row is a subgroup, or so many rows are, however many values they lack.
        ids = np.arange(len(good), dtype=np.float64) // (by.count or 1)
        chart = replace(chart, subgroup=replace(by, count=None, by="row"))
    elif ids is not None and _is_scattered(ids[rows]):
        _, first, back = np.unique(ids[rows], return_index=True, return_inverse=True)
        order = np.argsort(first[back], kind="stable")
        rows, values = rows[order], values[order]
        notes.append(
            "the rows of a subgroup do not follow one another, so they were gathered by id"
        )
    subgroups = gather_run(
        chart, values, rows, *(c if c is None else c[rows] for c in (columns.sizes, ids))
    )
    if len(faults := subgroups[subgroups["kind"] != POINT][:_MOST_FAULTS]):
        remedy = "correct the row, or check --value and --size"
        errors = [
            InputError(columns.place(fault["row"]), fault_of(fault), remedy) for fault in faults
        ]
        raise errors[0] if len(errors) == 1 else ExceptionGroup("impossible counts", errors)
    return values, subgroups


def _is_scattered(ids: Floats) -> bool:
    """Whether ids come round again after a row or so, as in a table that was stacked or sorted."""
    runs = np.count_nonzero(np.diff(ids)) + 1
    return bool(1.5 * runs > len(ids) and 1.5 * len(np.unique(ids)) <= runs)


def _ends_short(chart: Chart, subgroups: Records) -> bool:
    sizes = subgroups["size"]
    if chart.subgroup is None or len(sizes) < 3:
        return False
    if chart.counts:
        rows = subgroups["row"][-1] - subgroups["first_row"][-1] + 1
        return bool(rows < (chart.subgroup.count or 0))
    return bool(sizes[-1] < sizes[:-1].min() and (chart.subgroup.count or np.ptp(sizes[:-1]) == 0))


def _standard(
    request: Request, chart: Chart, baseline: Records, kept: Flags, columns: Columns
) -> tuple[Standard, bool]:
    """With whether any of it comes from the baseline."""
    centre, sigma = request.center, request.sigma
    if centre is not None and chart.type == "np":
        centre /= float(baseline["size"].mean())
    try:
        implied = chart.counts and not chart.type.startswith("laney")
        if centre is not None and (sigma is not None or implied):
            return given(chart, centre, sigma), False
        standard = estimate(chart, baseline, kept)
    except UnchartableError as error:
        problem = f'the baseline of "{columns.names[0]}" cannot be charted yet: {error}'
        remedy = "use more points or another chart, or state --center and --sigma"
        raise InputError(columns.run.place, problem, remedy) from None
    if sigma is not None:
        standard = replace(standard, sigma=sigma, estimator="given")
    return (standard if centre is None else replace(standard, centre=centre)), True


def _centre(chart: Chart, plots: Records, sizes: Floats) -> float:
    """Where the centre line steps with the size, the weighted mean of the points."""
    if not chart.condenses:
        return float(plots["centre"][-1]) if len(plots) else np.nan
    drawn = np.isfinite(plots["value"])
    centres = plots["centre"][drawn]
    if not len(centres) or np.ptp(centres) == 0:
        return float(centres[0]) if len(centres) else np.nan
    return float(np.average(plots["value"][drawn], weights=sizes[drawn]))


def _defined(chart: Chart, panel: int) -> dict[str, str]:
    return {rule: chart.definition(rule) for rule in chart.rules_of(panel)}


def _note_dispersion(chart: Chart, standard: Standard, baseline: Records, notes: list[str]) -> None:
    if len(baseline) >= FEW_POINTS and (ratio := dispersion(standard, baseline)) > _OVERDISPERSED:
        better = "laney-u" if chart.type in ("c", "u") else "laney-p"
        notes.append(
            f"the counts vary {ratio:.1f} times as much as the limits assume; try {better}"
        )


def _particulars(chart: Chart, standard: Standard) -> dict[str, Any]:
    if chart.type == "cusum":
        return {"slack": chart.slack, "decision": chart.decision}
    more = {"sigmas": chart.sigmas} | ({"weight": chart.weight} if chart.type == "ewma" else {})
    return more | ({"sigma_z": standard.sigma_z} if standard.sigma_z else {})


def _capability(request: Request, study: Study, values: Floats) -> "Capability | None":
    lsl, usl = request.lsl, request.usl
    if lsl is None and usl is None:
        lsl, usl = study.columns.run.limits.get(study.columns.names[0], (None, None))
    if lsl is None and usl is None:
        if request.target is not None or request.distribution:
            raise InputError("--lsl", "capability needs a specification", "give --lsl or --usl")
        return None
    if len(values) < 2 or not (np.ptp(values) and values.std() and study.sigma):
        study.notes.append("the values have no spread, so their capability cannot be told")
        return None
    from spcmon.charts.capability import capability  # slow to import

    return capability(
        *(values, study.sigma, lsl, usl, request.target),
        confidence=request.confidence or 0.95,
        distribution=request.distribution,
        unstable=study.unstable,
    )
