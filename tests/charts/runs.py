"""Charts of plain lists."""

import numpy as np

from spcmon.charts import rules
from spcmon.charts.panels import plot_run
from spcmon.charts.settings import Chart
from spcmon.charts.standard import Standard
from spcmon.charts.subgroups import gather_run


def standard_plots(scores, chart=None, sigma=1.0):
    """The main panel of values whose centre is known to be 0."""
    chart = chart or Chart()
    return plot_run(chart, Standard(0, sigma), gather_run(chart, np.array(scores, float)))[0]


def points_breaking(rule, scores, **settings):
    """Counted from 1."""
    signals = standard_plots(scores, Chart(rules=(rule,), **settings))["signals"]
    return (np.flatnonzero(signals & rules.mask_of((rule,))) + 1).tolist()
