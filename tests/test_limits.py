"""Work too large is refused, long work can be stopped, and old programs are let go."""

import gc
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import ac_jax as ac
from ac_jax.backend import memory, programs, stacks
from tests.helpers import KEY, run_python
from tests.toys import tiny

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
TOO_LARGE = {
    "weights": lambda agent: ac.train(tiny(model=ac.MLP((10**6, 10**6))), KEY),
    "environments": lambda agent: ac.train(tiny(num_envs=10**8, total_steps=10**8), KEY),
    "episodes": lambda agent: ac.evaluate(tiny(), agent, KEY, 10**9),
    "a sweep": lambda agent: ac.sweep(tiny(num_envs=10**8, total_steps=10**8), KEY, seeds=2),
    "a sweep's results": lambda agent: ac.sweep(tiny(total_steps=4000, log_points=1000), KEY, seeds=50_000),
}


@pytest.mark.parametrize("what", TOO_LARGE)
def test_work_past_the_memory_is_refused_with_its_size(what, monkeypatch):
    agent = ac.train(tiny(), KEY).agent
    monkeypatch.setattr(memory, "host_bytes", lambda: 2**30)
    with pytest.raises(
        ac.ConfigError, match=r"would take [\d,.]+ GiB of memory, and the limit here is 1.0 GiB"
    ):
        TOO_LARGE[what](agent)


@linux_only
def test_a_limit_on_the_process_counts():
    script = """
import resource, psutil
from ac_jax.backend import memory
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 2**30, -1))
print(round(memory.host_bytes() / 2**30, 1))
"""
    assert run_python("-c", script) == "1.0\n"


def test_a_long_sweep_of_a_table_comes_back_to_python_for_ctrl_c(monkeypatch):
    def interrupt(length):
        raise KeyboardInterrupt

    monkeypatch.setattr(stacks, "agreed", interrupt)  # called between two slices
    with pytest.raises(KeyboardInterrupt):
        ac.sweep(tiny("AccessControl-v0", model=ac.Tabular(), total_steps=8 * 10**9), KEY, seeds=2)


@linux_only
@pytest.mark.slow
def test_programs_past_the_bound_give_their_memory_maps_back():
    def maps():
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    def crowd_out():
        for size in range(programs.KEPT_PROGRAMS):
            programs.Program(jax.lax.neg)(np.zeros(size))

    def use(width):
        config = tiny(model=ac.MLP((width,)))
        ac.evaluate(config, ac.train(config, KEY).agent, KEY, 2)
        jax.vmap(lambda key: ac.train(config, key).agent.value([1.0]))(np.stack([KEY] * 2))

    use(5)
    crowd_out()
    before = maps()
    use(6)
    held = maps() - before
    crowd_out()
    assert held > 300 and maps() - before < held / 10
