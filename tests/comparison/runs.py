"""A small labelled run whose faults are too plain to miss."""

import numpy as np
import pandas as pd

BASELINE, LENGTH, EVERY = 300, 60, 200
AGE = np.arange(LENGTH)
SHAPES = {"shift_up": np.full(LENGTH, 5), "systematic": 4 * (-1) ** AGE, "saw": AGE % 20 - 9.5}


def labelled_run(repeats=4):
    names = list(SHAPES) * repeats
    values = np.random.default_rng(1).normal(size=BASELINE + EVERY * (len(names) + 4))
    starts = BASELINE + 100 + EVERY * np.arange(len(names))
    for start, name in zip(starts, names, strict=True):
        values[start : start + LENGTH] += SHAPES[name]
    labels = {"channel": "bore", "start_row": starts, "end_row": starts + LENGTH - 1}
    return pd.DataFrame({"bore": 25 + values / 100}), pd.DataFrame(labels | {"pattern": names})
