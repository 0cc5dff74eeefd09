"""The `conftest.py` that keras_suite.py puts beside Keras's tests. It writes their outcomes to the file `journal`."""

import faulthandler
import importlib
import json
import os
import sys
from pathlib import Path
from typing import Any

import pytest

if os.environ["KERAS_BACKEND"] == "tinsmith":
    import keras_tinsmith  # noqa: F401

import keras

JOURNAL = Path(__file__).with_name("journal")
SECONDS_FOR_A_TEST = 300
BACKEND = keras.config.backend()
assert BACKEND == os.environ["KERAS_BACKEND"] and JOURNAL.parent in Path(keras.__file__).parents

_failed: set[str] = set()


def restore(module: str, *sources: Any, **names: Any) -> None:
    """Lets tests, and only tests, find in a module the names that have since moved to `sources`."""

    def missing(name: str) -> Any:
        if sys._getframe(1).f_code.co_filename.endswith("_test.py"):
            found = [names[name]] if name in names else [getattr(each, name) for each in sources if hasattr(each, name)]
            if found:
                return found[0]
        raise AttributeError(f"module {module!r} has no attribute {name!r}")

    vars(importlib.import_module(module))["__getattr__"] = missing


backend, numpy = keras.src.backend, keras.src.ops.numpy
config, common, random = (
    importlib.import_module(f"keras.src.{name}") for name in ("backend.config", "backend.common", "random.random")
)
restore("keras.src.backend", config, common, backend.ops, backend.rnn, random_seed_dtype=backend.random.seed_dtype)
restore("keras.src.backend.common.variables", common)
restore("keras.src.ops", random=random)
restore("keras.src.ops.numpy", amax=numpy.max, amin=numpy.min, Amax=numpy.Max, Amin=numpy.Min)


def skip_if_backend(given_backend: str, reason: str) -> Any:
    """Some tests import this from Keras's own `conftest.py`."""
    return pytest.mark.skipif(BACKEND == given_backend, reason=reason)


def write(test: str, outcome: str, message: str = "") -> None:
    with JOURNAL.open("a") as journal:
        print(json.dumps([test.removeprefix("keras/src/"), outcome, " ".join(message.split())[:300]]), file=journal)


def message_of(report: Any) -> str:
    if report.skipped:
        return (
            report.longrepr[2].removeprefix("Skipped: ") if isinstance(report.longrepr, tuple) else "expected to fail"
        )
    crash = getattr(report.longrepr, "reprcrash", None)
    return crash.message if crash else str(report.longrepr).splitlines()[-1]


def pytest_collectreport(report: Any) -> None:
    if not report.passed:
        write(report.nodeid, report.outcome, message_of(report))


def pytest_collection_modifyitems(items: list[Any]) -> None:
    # After a crash, this process goes on where the last one stopped.
    begun = {f"keras/src/{json.loads(line)[0]}" for line in JOURNAL.read_text().splitlines()}
    items[:] = [item for item in items if item.nodeid not in begun]
    if only := json.loads(JOURNAL.with_name("only.json").read_text()):
        items[:] = [item for item in items if item.nodeid.removeprefix("keras/src/") in only]
    for item in items:
        if "multi_device" in item.keywords:
            item.add_marker(pytest.mark.skip(reason="needs several devices"))


def pytest_runtest_logstart(nodeid: str) -> None:
    # A later line takes the place of this one.
    write(nodeid, "failed", "crashed or hung")
    faulthandler.dump_traceback_later(SECONDS_FOR_A_TEST, exit=True, file=sys.__stderr__ or sys.stderr)


def pytest_runtest_logreport(report: Any) -> None:
    # Only the report of a subtest has a context. The test itself may pass after one of those has failed.
    if report.nodeid in _failed or (hasattr(report, "context") and not report.failed):
        return
    if report.failed:
        _failed.add(report.nodeid)
    if not report.passed:
        write(report.nodeid, report.outcome, message_of(report))
    elif report.when == "call":
        write(report.nodeid, "passed")


def pytest_sessionfinish() -> None:
    faulthandler.cancel_dump_traceback_later()
    write("", "finished")
