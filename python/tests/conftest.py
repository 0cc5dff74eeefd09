import os
import random
import subprocess
import sys
import textwrap

import pytest

import keras_tinsmith  # noqa: F401  # isort: skip
from tinsmith import Device


@pytest.fixture(autouse=True)
def same_weights_in_every_run():
    """Keras's initializers take their seeds from here. `set_random_seed` would also change how a device is chosen."""
    random.seed(0)


@pytest.fixture(scope="session")
def gpu():
    """The best GPU, which may be a software one."""
    try:
        return Device("gpu")
    except RuntimeError as error:
        if os.environ.get("TINSMITH_REQUIRE_GPU"):
            raise
        pytest.skip(f"no GPU: {error}")


@pytest.fixture
def run_script(tmp_path):
    """Runs source code in an interpreter of its own, after `before` on the command line."""

    def run(source, before=(sys.executable,), **env):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("KERAS_")}
        return subprocess.run(
            [*before, "script.py"], cwd=tmp_path, env=inherited | env, capture_output=True, text=True, timeout=300
        )

    return run
