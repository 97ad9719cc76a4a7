import subprocess
import sys

LOADED = """
import atexit, sys
atexit.register(lambda: print(*filter(sys.modules.get, list(sys.modules))))
from spcmon.cli import main
main()
"""


def python(code, *arguments, cwd=None):
    command = [sys.executable, "-c", code, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True, cwd=cwd).stdout


def loaded_by(*arguments, cwd=None):
    return set(python(LOADED, *arguments, cwd=cwd).splitlines()[-1].split())


def test_help_loads_no_numerical_library():
    assert not loaded_by("--help") & {"numpy", "pandas", "pyarrow", "numba"}


def test_a_replay_without_a_report_loads_nothing_that_it_has_no_use_for(tmp_path):
    (tmp_path / "run.csv").write_text("a\n" + "1.5\n2.5\n2.1\n" * 20)
    loaded = loaded_by("replay", "run.csv", "--no-report", cwd=tmp_path)
    assert "spcmon.engine.engine" in loaded
    assert not loaded & {"dask", "distributed", "plotly", "jinja2", "sqlalchemy", "scipy.signal"}


def test_what_was_hidden_from_the_libraries_can_be_imported_afterwards():
    code = "from spcmon.cli.startup import import_libraries; import_libraries()\n"
    assert python(code + "import scipy.linalg; print(scipy.linalg.det([[2.0]]))") == "2.0\n"
