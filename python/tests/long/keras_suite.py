"""Runs Keras's own tests on Tinsmith, and counts the results by folder.

No wheel of Keras holds its tests, so micromamba fetches those of conda-forge's last release, which is older than the
installed one. They are laid over a scratch copy of that. A failure is excused if keras_suite.toml gives its cause, or
if the test fails on JAX too.
"""

import argparse
import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path

HERE = Path(__file__).resolve().parent
SETTINGS = tomllib.loads((HERE / "keras_suite.toml").read_text("utf-8"))

# That JAX fails too says nothing if the test never ran, or took the process down.
NEVER_EXCUSED = re.compile("ModuleNotFoundError|crashed or hung")

# For each test, its outcome and what it said.
Results = dict[str, tuple[str, str]]


def fetch(cache: Path) -> Path:
    """The folder `keras/src` of the release that has tests."""
    prefix = cache / f"keras-{SETTINGS['release']}"
    # micromamba writes this record last.
    if not any(prefix.glob("conda-meta/keras-*.json")):
        if not shutil.which("micromamba"):
            sys.exit("error: micromamba is needed to fetch Keras's tests, unless --tests names a checkout of Keras")
        package = f"keras={SETTINGS['release']}"
        command = ["micromamba", "create", "-y", "-q", "-p", str(prefix), "-c", "conda-forge", "--no-deps", package]
        subprocess.run(command, check=True)
    return next(prefix.rglob("keras/src"))


def lay_out(tests: Path, scratch: Path) -> None:
    spec = importlib.util.find_spec("keras")
    assert spec and spec.origin, "Keras is not installed"
    shutil.copytree(Path(spec.origin).parent, scratch / "keras")
    for test in tests.rglob("*_test.py"):
        text, copy = test.read_text("utf-8"), scratch / "keras/src" / test.relative_to(tests)
        for edit in SETTINGS["edits"]:
            text = re.sub(edit["old"], edit["new"], text)
        copy.parent.mkdir(parents=True, exist_ok=True)
        copy.write_text(text, "utf-8")
    shutil.copy(HERE / "keras_suite_plugin.py", scratch / "conftest.py")
    (scratch / "pytest.ini").write_text("[pytest]\npython_files = *_test.py\n")


def run(scratch: Path, backend: str, path: str, words: str, log: Path, only: list[str] | None = None) -> Results:
    """A crash or a hang is a failure of the test that was running, and the others then get a new process."""
    journal = scratch / "journal"
    journal.write_text("")
    (scratch / "only.json").write_text(json.dumps(only))
    environment = os.environ | {
        "KERAS_ALLOW_UNOFFICIAL_BACKEND": "1",
        "KERAS_BACKEND": backend,
        "KERAS_HOME": str(scratch / "home"),
        "JAX_PLATFORMS": "cpu",
        "PYTHONHASHSEED": "0",
    }
    command = [sys.executable, "-m", "pytest", f"keras/src/{path}", "-k", words, "-q"]
    command += ["--tb=short", "--assert=plain", "--disable-warnings", "--continue-on-collection-errors"]
    results: Results = {}
    with log.open("w") as output:
        while True:
            status = subprocess.run(command, cwd=scratch, env=environment, stdout=output, stderr=output).returncode
            known = len(results)
            for test, outcome, message in map(json.loads, journal.read_text().splitlines()):
                results[test] = outcome, message
            # Pytest's own: all passed, some failed, and none was selected.
            if status in (0, 1, 5) and "" in results:
                del results[""]
                return results
            if len(results) == known:
                sys.exit(f"{log.read_text()[-3000:]}\nerror: pytest ended with status {status}; see {log}")


def cause_of(test: str, message: str) -> str | None:
    for known in SETTINGS["known"]:
        if any(fnmatchcase(test, pattern) for pattern in known["tests"]) and re.search(known.get("says", ""), message):
            return known["cause"]
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", help="under keras/src, such as `losses` or `ops/nn_test.py`")
    parser.add_argument("--quick", action="store_true", help=f"only {', '.join(SETTINGS['quick'])}")
    parser.add_argument("-k", default="", metavar="WORDS", help="pytest's filter on names")
    parser.add_argument("--tests", type=Path, metavar="CHECKOUT", help="take the tests from a checkout of Keras")
    args = parser.parse_args()
    folder = Path(os.environ.get("CARGO_TARGET_DIR", HERE.parents[2] / "target"), "python/keras-suite").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    tests = args.tests / "keras/src" if args.tests else fetch(folder)
    paths = args.paths or SETTINGS["quick" if args.quick else "all"]
    if missing := [path for path in paths if not (tests / path.split("::")[0]).exists()]:
        parser.error(f"{tests} has no {missing[0]}")

    passed, faults = 0, []
    causes: Counter[str] = Counter()
    with tempfile.TemporaryDirectory(dir=folder) as name:
        scratch = Path(name)
        lay_out(tests, scratch)
        for path in paths:
            log = folder / (re.sub(r"\W", "-", path) + ".log")
            results = run(scratch, "tinsmith", path, args.k, log)
            counts = Counter(outcome for outcome, _ in results.values())
            print(f"{path:40}", *(f"{counts[kind]:5} {kind}" for kind in ("passed", "failed", "skipped")), flush=True)
            passed += counts["passed"]
            causes.update(f"skipped: {message}" for outcome, message in results.values() if outcome == "skipped")
            failed = {test: message for test, (outcome, message) in results.items() if outcome == "failed"}
            unknown = [test for test, message in failed.items() if not cause_of(test, message)]
            doubtful = [test for test in unknown if "::" in test and not NEVER_EXCUSED.search(failed[test])]
            on_jax = run(scratch, "jax", path, "", log.with_suffix(".jax.log"), doubtful) if doubtful else {}
            for test, message in failed.items():
                if cause := cause_of(test, message):
                    causes[f"failed: {cause}"] += 1
                elif test in doubtful and on_jax.get(test, ("",))[0] == "failed":
                    causes[f"failed: as on JAX, in {test.split('::')[0]}"] += 1
                else:
                    faults.append(f"FAILED {test}: {message}")

    print(*(f"{count:5} {cause}" for cause, count in sorted(causes.items())), *faults, sep="\n")
    print(f"{passed} passed, and {len(faults)} failed with no excuse. Pytest's output is in {folder}")
    sys.exit(bool(faults) or not passed)


if __name__ == "__main__":
    main()
