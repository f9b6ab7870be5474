"""Break the mathematics on purpose, one way at a time, in a copy: `python -m tests.mutations`."""

import concurrent.futures
import shutil
import sys
import tempfile
from pathlib import Path

from tests.helpers import ROOT, finish, start_python

ONLINE, REINFORCE = "test_against_numpy.py::test_actor_critic", "test_against_numpy.py::test_reinforce"
ROLLOUTS, CORE = "test_against_numpy.py::test_rollout_methods", "test_core.py"
REPLAYING, RULES = "test_off_policy.py -k numpy", "test_off_policy.py -k values"
# By file: the right text, the wrong text, and tests that must then fail.
MUTATIONS = {
    "core/updates.py": [
        ("reward - average_reward", "reward + average_reward", CORE),
        ("discount * next_value - value", "next_value - value", CORE),
        ("stop_gradient(error) * value", "error * value", ONLINE),
        ("stop_gradient(signal) *", "signal *", ONLINE),
        ("+ stop_gradient(entropy)", "- stop_gradient(entropy)", ONLINE),
        ("* relative_weight(value, knee)", "", "test_defaults.py -k stretched"),
        ("jnp.minimum(ratio", "jnp.maximum(ratio", CORE),
    ],
    "envs/adapters/gymnax_legacy.py": [("{name: limit + 1}", "{name: limit}", "test_legacy.py")],
    "models/actions.py": [("legal == legal.max(axis=-1, keepdims=True)", "legal >= 0", "test_masks.py")],
    "core/off_policy.py": [
        ("jnp.where(terminated, 0.0, next_value)", "next_value", REPLAYING),
        ("return stop_gradient(target)", "return target", RULES),
        ("jnp.minimum(first, second) - temperature", "jnp.minimum(first, second) + temperature", REPLAYING),
        ("* jnp.minimum(first, second))", "* first)", REPLAYING),
        ("target_entropy - entropy", "entropy - target_entropy", REPLAYING),
        ("jnp.clip(noise, -largest, largest)", "noise", REPLAYING),
        ("old + tau * (new - old)", "new + tau * (old - new)", REPLAYING),
    ],
    "core/replay.py": [
        ("jnp.minimum(added, slots)", "slots", "test_off_policy.py -k filled"),
        ("offsets <= age", "offsets >= 0", "test_off_policy.py -k window"),
        ("first & (offsets > 0)", "first & False", "test_off_policy.py -k window"),
    ],
    "algorithms/off_policy.py": [
        ("self.updates_per_step * num_envs", "self.updates_per_step", REPLAYING),
        ("reward_scale - agent.average_reward", "reward_scale", REPLAYING),
    ],
    "algorithms/sac.py": [('batch, only=["actor"])', "batch)", REPLAYING)],
    "algorithms/td3.py": [("agent.policy(slow.actor,", "agent.policy(agent.params.actor,", REPLAYING)],
    "core/returns.py": [("reverse=True", "reverse=False", CORE)],
    "core/policies.py": [
        ("(density - slope)", "density", REPLAYING),
        ("standardized**2 - self.log_std", "standardized**2", CORE),
    ],
    "core/statistics.py": [
        (" - rate**2 * least", "", CORE),
        ("term - (new_total - total)", "0 * term", "test_units.py -k drift"),
    ],
    "backend/distributions.py": [("(probabilities * change, change)", "(change, change)", ONLINE)],
    "backend/chunks.py": [("rows[last - count :]", "rows[last:count]", ONLINE)],
    "envs/adapters/gymnax.py": [
        ("split(outcome.final_observation)", "split(outcome.observation)", ONLINE),
        ("terminated &= _flag(later().terminated)", "pass", "test_stray_environments.py -k successor"),
    ],
    "algorithms/base.py": [
        ("jnp.where(step.terminated, 0.0", "jnp.where(step.truncated, 0.0", ONLINE),
        ("jnp.where(step.terminated, 0.0", "jnp.where(step.ended, 0.0", ONLINE),
        ("jax.tree.map(jnp.negative, ascent)", "ascent", ONLINE),
    ],
    "algorithms/actor_critic.py": [
        ("jnp.where(step.time == 0, 0.0, self.discount)", "self.discount", ONLINE),
        ("jnp.where(step.time == 0, 0.0", "jnp.where(step.ended, 0.0", ONLINE),
        ("gamma * self.trace_decay", "self.trace_decay", ONLINE),
        ("self.discount**step.time", "self.discount ** (step.time + 1)", ONLINE),
        ("next_value[step.next_action]", "next_value[step.action]", ONLINE),
    ],
    "algorithms/trajectories.py": [
        ("jnp.where(trajectory.ended, 0.0", "jnp.where(trajectory.terminated, 0.0", ROLLOUTS),
    ],
    "models/layers.py": [("jnp.where(now[1], cleared, memory)", "memory", "test_runs.py -k memory")],
    "algorithms/ppo.py": [
        ("advantages + values,", "advantages,", ROLLOUTS),
        ("jnp.maximum(3.0,", "jnp.maximum(1e9,", ROLLOUTS),
    ],
    "algorithms/reinforce.py": [("padded * actor.mean()", "actor.mean()", REINFORCE)],
    "backend/shards.py": [(" / self.share * self.rows", "", ONLINE)],
    "models/agent.py": [
        (") * self.reward_scale", ")", "test_exact_answers.py -k units"),
        ("trajectory.truncated.at[-1]", "trajectory.terminated.at[-1]", ROLLOUTS),
    ],
}


def mutated(path, right, wrong):
    source = (ROOT / "ac_jax" / path).read_text()
    assert source.count(right) == 1, f"{right!r} must occur once in {path}"
    return source.replace(right, wrong)


def caught(path, right, wrong, tests):
    with tempfile.TemporaryDirectory() as copy:
        for folder in ("ac_jax", "tests"):
            shutil.copytree(ROOT / folder, Path(copy, folder))
        Path(copy, "ac_jax", path).write_text(mutated(path, right, wrong))
        done = finish(start_python("-m", "pytest", "-xq", "-n0", *f"tests/{tests}".split(), cwd=copy))
    verdict = done.returncode == 1 and "AssertionError" in done.stdout
    print("caught  " if verdict else "SURVIVED", f"{path}: {right} → {wrong}", flush=True)
    return verdict


if __name__ == "__main__":
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        jobs = [pool.submit(caught, path, *row) for path, rows in MUTATIONS.items() for row in rows]
    sys.exit(not all(job.result() for job in jobs))
