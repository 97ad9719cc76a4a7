"""The T² and Q charts of several channels."""

import numpy as np

from spcmon.charts.multivariate import Space, limit_plots
from spcmon.charts.settings import LARGEST_GROUP
from spcmon.charts.standard import UnchartableError
from spcmon.errors import InputError
from spcmon.study.columns import Columns
from spcmon.study.request import Request
from spcmon.study.result import Panel, Study
from spcmon.study.single import baseline_of, note_missing

CONFIDENCE = 0.9973  # as of three-sigma limits
_RULES = {"nelson1": "a point above the control limit"}


def study_of(request: Request, columns: Columns) -> Study:
    names, notes = columns.names, list(columns.run.notes)
    _check(request, columns)
    incomplete = np.asarray(np.isnan(columns.values).any(axis=1))
    note_missing(incomplete, "row", notes)
    rows = np.flatnonzero(~incomplete)
    values = columns.values[rows]
    baseline, left_out, reasons = baseline_of(request, columns, len(rows), notes)
    own = (np.arange(len(rows)) < baseline) & ~left_out
    components = request.components or (len(names) if request.type == "t2" else None)
    try:
        space = Space.of(values[own], names, components)
    except UnchartableError as error:
        place = f"{columns.run.place}, data rows {rows[0] + 1:,} to {rows[baseline - 1] + 1:,}"
        remedy = "leave a channel out, keep fewer --components, or use a longer baseline"
        raise InputError(place, f"the baseline cannot be charted: {error}", remedy) from None
    confidence = request.confidence or CONFIDENCE
    limits = [space.t2_limit(1 - confidence, own=phase) for phase in (True, False)]
    t2_shares, q_shares = space.shares(values).swapaxes(0, 1)
    charted = [("T²", t2_shares, np.where(own, *limits))]
    if space.has_residual:
        charted.append(("Q", q_shares, np.array(space.q_limit(1 - confidence))))
    elif request.type == "q":
        problem = f"{space.components} components leave no residual"
        raise InputError(columns.run.place, problem, "keep fewer --components")
    panels = []
    for name, shares, limit in charted[:: -1 if request.type == "q" else 1]:
        plots = limit_plots(shares.sum(axis=1), limit)
        panels.append(Panel(name, plots, float(plots["value"][own].mean()), _RULES, shares))
    more = {
        "components": space.components,
        "explained": float(space.variances[: space.components].sum() / len(names)),
        "confidence": confidence,
        "mean": space.mean.tolist(),
        "covariance": space.covariance.tolist(),
        "t2_limits": {"baseline": limits[0], "later": limits[1]},
    }
    title = f"{' and '.join(panel.name for panel in panels)} chart of {len(names)} channels"
    study = Study(
        *(request.type, title, columns, panels, rows, np.ones(len(rows))),
        *(baseline, left_out, reasons),
        more=more,
        notes=notes,
    )
    beyond = int(np.count_nonzero(panels[0].plots["signals"][own]))
    expected = baseline * (1 - confidence)
    if beyond > expected + 3 * expected**0.5:
        study.unstable = f"{beyond:,} of {baseline:,} points are above the control limit"
    return study


def _check(request: Request, columns: Columns) -> None:
    channels = len(columns.names)
    if not 2 <= channels <= LARGEST_GROUP:
        problem = f"it needs from 2 to {LARGEST_GROUP} channels, and {channels:,} are chosen"
        raise InputError(columns.run.place, problem, "choose them with --value")
    if (request.components or 0) > channels:
        raise InputError("--components", f"there are only {channels} channels", "keep fewer")
