import os

from tests.benchmarks.soak import quarter, soak


def test_with_faults_reloads_and_retention_a_monitor_levels_off(tmp_path):
    channels, rows = (2000, 50_000) if os.environ.get("SPCMON_FULL") else (200, 6000)
    looks = soak(tmp_path, channels, rows)
    second, last = (
        quarter(looks, 2).max(numeric_only=True),
        quarter(looks, 4).max(numeric_only=True),
    )
    assert second.alarms > 10 and second.categories > looks.categories[0]
    assert last.megabytes < 1.15 * second.megabytes
    assert last.store < 1.3 * second.store
    assert last.alarms < 1.6 * second.alarms
    assert last.categories < 1.5 * second.categories
