"""Each fit's error on a type K thermocouple, and what a calibration adds to a sample's cost."""

from timeit import repeat

import numpy as np

from spcmon.calibration.curve import KINDS
from spcmon.calibration.fitting import best, cross_validate
from spcmon.engine.linearise import Lineariser
from spcmon.engine.settings import ChannelSettings, Settings
from spcmon.records import Batch
from tests.calibration.type_k import millivolts

SAMPLES = 200_000


def nanoseconds(curve):
    lineariser, rows = Lineariser(Settings(ChannelSettings(calibration=curve))), np.arange(SAMPLES)
    raw = np.random.default_rng(0).uniform(*curve.raw_range, SAMPLES)
    batch = Batch(("oven",), np.zeros(SAMPLES, np.int32), rows, raw, rows >= 0)
    return min(repeat(lambda: lineariser.apply(batch), number=1, repeat=5)) / SAMPLES * 1e9


def main():
    celsius = np.linspace(-200, 1000, 100)
    others, trained = celsius[2::5], np.delete(celsius, np.s_[2::5])
    for table, decimals in (("exact", 12), ("rounded to 1 µV", 3)):
        fits = [cross_validate(k, millivolts(trained).round(decimals), trained) for k in KINDS]
        print(f"A table that is {table}; chosen: {best(fits).curve.kind}")
        for curve in (fit.curve for fit in fits):
            error = np.abs(curve(millivolts(others)) - others).max()
            print(f"  {curve.kind:12}{error:.3f} °C {nanoseconds(curve):5.0f} ns a sample")


if __name__ == "__main__":
    main()
