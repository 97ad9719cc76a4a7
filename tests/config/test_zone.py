"""A config that names no zone leaves a followed file's times as the file has them."""

import numpy as np
import pandas as pd
import pytest

import spcmon

TIMES = pd.date_range("2026-10-25 01:00", periods=240, freq="min", tz="Europe/Berlin")


@pytest.mark.parametrize("spelling", ["%Y-%m-%d %H:%M:%S", "%Y-%m-%dT%H:%M:%S%z"])
def test_a_run_through_the_hour_that_comes_twice_replays_as_without_a_config(tmp_path, spelling):
    values = np.random.default_rng(1).normal(size=240) + 9 * (np.arange(240) >= 150)
    run, config = tmp_path / "run.csv", tmp_path / "plant.yaml"
    pd.DataFrame({"time": TIMES.strftime(spelling), "bore": values}).to_csv(run, index=False)
    config.write_text("sources: [{type: file, path: run.csv}]")
    alarms = spcmon.replay(run, config=config, baseline=50).alarms
    assert alarms.onset_row.tolist() == [150]
    pd.testing.assert_frame_equal(alarms, spcmon.replay(run, baseline=50).alarms)
