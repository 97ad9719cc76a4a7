import subprocess
import sys

from tests.servers import free_port
from tests.sources.rigs import row


def run_probe(folder, sources, *options):
    (folder / "line.csv").write_text("time,[bold]bore\n" + row(1.5) + row(2.5) + row(3.5))
    (folder / "plant.yaml").write_text(f"store: plant.db\ntimezone: Asia/Tokyo\nsources: {sources}")
    command = [sys.executable, "-m", "spcmon", "probe", folder / "plant.yaml", *options]
    return subprocess.run(command, capture_output=True, text=True)


def test_samples_are_printed_a_dead_source_is_named_and_nothing_is_written(tmp_path):
    port = free_port()
    sources = f"[{{type: file, path: line.csv}}, {{type: mqtt, port: {port}, topics: [a]}}]"
    done = run_probe(tmp_path, sources, "--count", "2", "--seconds", "60")

    assert [line.split() for line in done.stdout.splitlines()[2:]] == [
        ["[bold]bore", "2026-01-01", "00:00:01.500+09:00", "1.5", "good"],
        ["[bold]bore", "2026-01-01", "00:00:02.500+09:00", "2.5", "good"],
    ]
    assert done.returncode == 2 and done.stderr.startswith(f"mqtt 127.0.0.1:{port}: ")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["line.csv", "plant.yaml"]


def test_text_that_would_raise_an_alarm_is_pointed_out_but_not_that_of_a_tag(tmp_path, mosquitto):
    mosquitto.publish([("recipe", "A7"), ("part", "B"), ("gateway/status", "up")], retain=True)
    source = f"{{type: mqtt, port: {mosquitto.port}, topics: ['#']}}"
    done = run_probe(tmp_path, f"[{source}]\ndefaults: {{context: part}}", "--count", "2")

    assert done.stdout.count("holds text") == done.stdout.count("'recipe' holds text") == 1
    assert "gateway" not in done.stdout and "spcmon run" in done.stdout.splitlines()[-1]
