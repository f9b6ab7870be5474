"""What a run's metrics show to have gone wrong, and what to try."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ac_jax.training.config import Config

_SEARCH = "raise total_steps, or reward progress towards the goal"
_PARTS = 10  # the run is judged in so many parts, since one window may hold few episodes


def findings(config: Config, metrics: dict[str, Any]) -> Iterator[str]:
    """A sentence for each. What a healthy run can show too counts only if the run did not improve."""
    plan, steps = config.plan(), np.diff(metrics["steps"], prepend=0)
    metrics = {name: np.asarray(values)[steps > 0] for name, values in metrics.items()}
    steps, episodes = steps[steps > 0], np.diff(metrics["episodes"], prepend=0)
    episodic = plan.environment.time_limit != "none"
    if not len(steps):
        return
    if not metrics["reward"].any():
        yield f"No reward was ever seen, so there was nothing to learn from: {_SEARCH}."
        return
    if episodic and not episodes.any():
        yield (
            f"No episode ever ended, in {steps.sum() // plan.num_envs:,} steps of each environment: "
            "lower num_envs or env_params.max_steps_in_episode, "
            "or set time_limit='none' if the task never ends."
        )
        return
    scores = _by_part(*((metrics["episode_return"], episodes) if episodic else (metrics["reward"], steps)))
    if len(scores) < _PARTS // 2:
        return
    each = metrics["episode_return" if episodic else "reward"]
    changes = np.abs(np.diff(each[np.isfinite(each)]))
    noise = 4 * float(np.median(changes))  # several standard deviations of one window
    what, best, end = "return" if episodic else "reward per step", scores.max(), scores[-1]
    if best - end > max(noise, 0.3 * (best - scores.min()), 0.1 * abs(best)):
        yield (
            f"The {what} ended at {end:.4g}, far below its best of {best:.4g}: lower algorithm.actor_step "
            f"from {plan.algorithm.actor_step:.3g}, or train with keep='best'."
        )
    if end - min(scores[0], each[np.isfinite(each)][0]) > noise:
        return
    entropy, explained = metrics["entropy"], metrics.get("explained_variance", np.full(len(steps), np.nan))
    if entropy[len(entropy) // 4] < _collapsed(config):
        yield (
            f"The policy's entropy had collapsed a quarter of the way in, and the {what} did not improve: "
            f"raise algorithm.entropy from {plan.algorithm.entropy:.3g}, "
            "or lower algorithm.actor_step."
        )
    elif not changes.any():
        yield f"The {what} was {end:.4g} throughout, so nothing better was ever found: {_SEARCH}."
    elif (explained[len(explained) // 2 :] < 0.05).all():
        yield (
            f"The critic explains none of the variance of its targets, and the {what} did not improve: "
            f"change algorithm.critic_step from {plan.algorithm.critic_step:.3g}, "
            "or try model=Recurrent() if the observation hides the state."
        )


def _by_part(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    parts = zip(np.array_split(np.nan_to_num(values), _PARTS), np.array_split(weights, _PARTS), strict=True)
    return np.array([np.average(part, weights=weight) for part, weight in parts if weight.any()])


def _collapsed(config: Config) -> float:
    """The entropy of a policy that hardly ever tries anything else: 1% of the most, or that of σ = 0.01."""
    actions = config.plan().environment.actions
    if actions.discrete:
        return 0.01 * sum(np.log(part.categories or 1) for part in actions.parts)
    return actions.size * np.log(0.01 * np.sqrt(2 * np.pi * np.e))
