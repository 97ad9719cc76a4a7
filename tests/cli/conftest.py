import pytest

from spcmon.cli import main


@pytest.fixture
def spcmon_command(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder. Gives the exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["spcmon", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        return ended.value.code, printed.out or printed.err

    return run
