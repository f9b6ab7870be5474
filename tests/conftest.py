import json
import os

import jax
import pytest
from hypothesis import settings

from ac_jax import cli

os.environ["MPLBACKEND"] = "agg"
jax.config.update("jax_num_cpu_devices", 2)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

_COMPILED = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **details: _COMPILED.append(details) if "backend_compile" in event else None
)


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles."""
    _COMPILED.clear()
    return _COMPILED


@pytest.fixture(autouse=True, scope="module")
def _forget_compilations():
    """Thousands of kept kernels would exhaust the process's memory maps."""
    yield
    jax.clear_caches()


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in this process, and gives what it printed."""
    monkeypatch.setattr(cli.startup, "start", lambda: None)

    def run(*arguments, code=0):
        assert cli.main(list(map(str, arguments))) == code
        printed = capsys.readouterr()
        return printed.err if code else json.loads(printed.out) if "--json" in arguments else printed.out

    return run
