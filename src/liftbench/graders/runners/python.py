"""pytest, unittest and Django, each read through a hook inside the runner."""

import re
from dataclasses import replace

from liftbench.graders.runners import runner

_HOOKED = 'LIFTBENCH_REPORT=$report PYTHONPATH=$hooks${PYTHONPATH:+:$PYTHONPATH} "$@"'
_NO_FIXTURE = r"^(?!(?:.*/)?(?:fixtures|testdata)/)"
_UNITTEST_FILE = r"(?:^|/)(?:test[^/]*|[^/]*_tests?)\.py$"
_SCRIPT_FOLDER = re.compile(r"(?:\./)?([\w./-]*/)?(?:manage|runtests)\.py")
_STARTUP_FILES = ("sitecustomize.py", "usercustomize.py", "*.pth")


def _django_labels(change: runner.TouchedFiles) -> list[runner.Selection]:
    """The modules to test, named relative to the folder of the script that runs them."""
    script = _SCRIPT_FOLDER.search(change.template)
    root = (script and script[1]) or ""
    labels = [
        runner.as_argument(path.removeprefix(root).removesuffix(".py").replace("/", "."))
        for path in runner.test_files(change, _UNITTEST_FILE)
    ]
    return [runner.Selection(labels)] if labels else []


PYTEST = runner.Runner(
    "pytest",
    call=r"(?:-m)?py\.?test(?:-3)?",
    template="python -m pytest {tests}",
    select=runner.by_file(_NO_FIXTURE + r"(?:.*/)?(?:test_[^/]*|[^/]*_test|tests?)\.py$"),
    read=runner.read_events,
    launch="PYTEST_PLUGINS=liftbench_pytest${PYTEST_PLUGINS:+,$PYTEST_PLUGINS} " + _HOOKED,
    hooks=(("pytest_plugin.py", "liftbench_pytest.py"),),
    # The plugin does the same, but xdist's workers read the command line anew.
    flags=("--maxfail=0",),
    dropped_options=("--maxfail",),
    dropped_switches=("-x", "--exitfirst"),
    configuration=("conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml",
                   "tox.ini", *_STARTUP_FILES),
)  # fmt: skip

UNITTEST = runner.Runner(
    "unittest",
    call=r"-m ?unittest",
    template="python -m unittest {tests}",
    select=runner.by_file(_NO_FIXTURE + ".*" + _UNITTEST_FILE),
    read=runner.read_events,
    launch=_HOOKED,
    hooks=(("unittest_startup.py", "sitecustomize.py"),),
    dropped_switches=("-f", "--failfast"),
    configuration=_STARTUP_FILES,
)

DJANGO = replace(
    UNITTEST,
    name="django",
    call=r"(?:manage\.py|django-admin(?:\.py)?|django) test|runtests\.py",
    template="python manage.py test --noinput {tests}",
    select=_django_labels,
    configuration=("manage.py", "runtests.py", "test_sqlite.py", *_STARTUP_FILES),
)
