import os
import subprocess
import sys

from tests.notify.servers import TOKEN, subscription
from tests.servers import until

PLANT = """\
store: plant.db
sources: [{type: file, path: line1.csv}]
notifications:
  - {name: mail, url: "${MAIL}"}
  - {name: hook, url: "${HOOK}", escalate_after: 15m}
  - {name: scada, mqtt: {port: PORT}}
"""


def notify(folder, config, *options, **environment):
    (folder / "plant.yaml").write_text(config)
    command = [sys.executable, "-m", "spcmon", "notify", folder / "plant.yaml", *options]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_every_route_is_tested_though_one_fails(tmp_path, mailbox, webhook, mosquitto):
    config, webhook.status = PLANT.replace("PORT", str(mosquitto.port)), 403
    with subscription(mosquitto.port) as received:
        done = notify(tmp_path, config, MAIL=mailbox.url, HOOK=webhook.url)
        until(lambda: received)
    assert (done.returncode, done.stdout) == (1, "mail: sent\nscada: sent\n")
    assert done.stderr.startswith("hook: failed:")
    assert "403" in done.stderr
    assert [mail["Subject"] for mail in mailbox.mail] == ["Test from spcmon"]
    assert [topic for topic, _ in received] == ["spcmon/alarms/test"]
    assert not (tmp_path / "plant.db").exists()


def test_one_route_can_be_chosen(tmp_path, mailbox, webhook):
    config, urls = PLANT.replace("PORT", "1"), {"MAIL": mailbox.url, "HOOK": webhook.url}
    assert notify(tmp_path, config, "--route", "hook", **urls).returncode == 0
    assert (len(mailbox.mail), len(webhook.posts)) == (0, 1)

    done = notify(tmp_path, config, "--route", "hok", **urls)
    assert done.returncode == 2
    assert done.stderr == '--route: there is no route "hok"; use mail, hook, scada\n'


def test_a_bad_url_written_in_the_config_is_refused_without_being_shown(tmp_path, webhook):
    config = PLANT.replace("PORT", "1").replace("${MAIL}", f"pigeon://{TOKEN}")
    done = notify(tmp_path, config, HOOK=webhook.url)
    assert done.returncode == 2
    assert "plant.yaml:4" in done.stderr
    assert TOKEN not in done.stderr
