"""`search`: beside random search at three times the steps, and beside Optuna driving Rejax."""

import time
from typing import Any

import numpy as np

from benchmarks import contenders, harness

TASKS = {"CartPole-v1": 60_000, "Acrobot-v1": 100_000, "Pendulum-v1": 120_000}  # and the steps of a run
_RANDOM_RUNS = 90  # random search's budget
_FIRST_KEY, _JUDGING_KEY = 7000, 7777
# The ranges of the race with Optuna: ac_jax's names, Rejax's, the ends, and whether the scale is logarithmic.
_RANGES = (
    ("actor_step", "learning_rate", 1e-5, 1e-1, True),
    ("entropy", "ent_coef", 1e-4, 0.3, True),
    ("gamma", "gamma", 0.9, 0.999, False),
    ("gae_lambda", "gae_lambda", 0.5, 1.0, False),
)
_RACE = contenders.Workload("", "Acrobot-v1", envs=8, rollout=128, epochs=4, minibatches=4, updates=48)
_TRIALS = 100


def fair_bar(quick: bool) -> None:
    """Ten whole searches on each task. Every winner is judged on the same 16 fresh seeds."""
    from ac_jax.sweeps import statistics

    tasks, repeats = list(TASKS)[: 1 if quick else None], 2 if quick else 10
    harness.heading("Task", "Method", "Steps", "Winners' return", "First search, s", "Later ones, s")
    scores: dict[str, list] = {"random": [], "halving": []}
    for env in tasks:
        for method, share in (("random", 1), ("halving", 3)):
            with harness.worker(all_cores=True) as call:  # a new process, so that each pays for compiling
                budget = TASKS[env] * (24 if quick else _RANDOM_RUNS) // share
                returns, seconds, steps = call(_searches, env, method, budget, repeats).T
            scores[method].append(returns)
            times = f"{seconds[0]:.1f}", f"{np.median(seconds[1:]):.1f}"
            harness.row(
                env, method, f"{steps.max() / 1e6:.1f}M", f"{statistics.estimate(returns):.4g}", *times
            )
    chance = statistics.probability_of_improvement(scores["halving"], scores["random"])
    print(f"\nThe chance that halving's winner beats random search's: {chance:.2f}")


def _space() -> dict[str, Any]:
    """Rejax has one step size for both networks."""
    import ac_jax as ac

    ranges = [*_RANGES, ("critic_step", None, 1e-4, 1e-1, True)]
    return {
        f"algorithm.{name}": (ac.LogUniform if log else ac.Uniform)(low, high)
        for name, _, low, high, log in ranges
    }


def _searches(env: str, method: str, budget: int, repeats: int) -> np.ndarray:
    import jax

    import ac_jax as ac

    config, rows = ac.preset(env, "quick").replace(total_steps=TASKS[env]), []
    for seed in range(_FIRST_KEY, _FIRST_KEY + repeats):
        began = time.perf_counter()
        found = ac.search(config, jax.random.key(seed), space=_space(), budget=budget, method=method)
        seconds = time.perf_counter() - began
        rows.append((_judged(found.best()), seconds, found.steps))
    return np.array(rows)


def _judged(config: Any) -> float:
    import jax

    import ac_jax as ac

    return ac.sweep(config, jax.random.key(_JUDGING_KEY), seeds=16, episodes=32).summary()[0].score


def beside_optuna(quick: bool) -> None:
    """Tuning one PPO, with compilation. Each library trains its own winner again, on 16 fresh seeds."""
    harness.heading("Repeat", "ac_jax, s", "Its winner", "Optuna and Rejax, s", "Their winner", "Sooner")
    for seed in range(_FIRST_KEY, _FIRST_KEY + (1 if quick else 3)):
        trials = 24 if quick else _TRIALS
        with harness.worker(all_cores=True) as call:
            mine, my_score = call(_our_search, seed, trials * _RACE.steps // 3)
        with harness.worker() as call:
            theirs, their_score = call(_their_search, seed, 2 if quick else trials)
        cells = (
            f"{mine:.1f}",
            f"{my_score:.4g}",
            f"{theirs:.1f}",
            f"{their_score:.4g}",
            f"{theirs / mine:.1f}×",
        )
        harness.row(seed - _FIRST_KEY + 1, *cells)


def _our_search(seed: int, budget: int) -> tuple[float, float]:
    import jax

    import ac_jax as ac

    config, search, began = _RACE.config(), ac.search, time.perf_counter()
    best = search(config, jax.random.key(seed), space=_space(), budget=budget).best()
    return time.perf_counter() - began, _judged(best)


def _their_search(seed: int, trials: int) -> tuple[float, float]:
    """The settings are arguments of one jitted function, so it too compiles only once."""
    import jax
    import optuna
    from rejax.evaluate import evaluate

    from ac_jax.sweeps.statistics import interquartile_mean

    base = contenders.rejax_ppo(_RACE, normalize_observations=True)

    @jax.jit
    def score(settings: dict[str, float], key: Any) -> Any:
        agent = base.replace(**settings)
        return evaluate(agent.make_act(agent.train(key)[0]), key, agent.env, agent.env_params, 32, 500)[
            1
        ].mean()

    def objective(trial: Any) -> float:
        settings = {
            name: trial.suggest_float(name, low, high, log=log) for _, name, low, high, log in _RANGES
        }
        return float(score(settings, jax.random.PRNGKey(seed * 1000 + trial.number)))

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    began = time.perf_counter()
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.optimize(objective, n_trials=trials)
    seconds, fresh = time.perf_counter() - began, jax.random.split(jax.random.PRNGKey(_JUDGING_KEY), 16)
    return seconds, float(interquartile_mean([score(study.best_params, key) for key in fresh]))
