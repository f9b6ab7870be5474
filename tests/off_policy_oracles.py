"""One update of SAC and of TD3 in plain NumPy, under SGD. Gradients are by central differences."""

import copy

import numpy as np

from tests.oracles import softmax


def network(weights, *inputs):
    hidden = np.tanh(np.hstack(inputs) @ weights["hidden_0"]["kernel"] + weights["hidden_0"]["bias"])
    return hidden @ weights["head"]["kernel"] + weights["head"]["bias"]


def descended(weights, loss, step):
    moved = copy.deepcopy(weights)
    for layer, arrays in weights.items():
        for name, array in arrays.items():
            for index in np.ndindex(array.shape):
                was, sides = array[index], []
                for nudge in (1e-6, -1e-6):
                    array[index] = was + nudge
                    sides.append(loss(weights))
                array[index] = was
                moved[layer][name][index] -= step * (sides[0] - sides[1]) / 2e-6
    return moved


def fit_critics(state, method, steps, next_values, value):
    """`state` has each network's weights, "slow" copies of them, "alpha" and "rate"."""
    gamma, count = 1.0 if method.objective == "average_reward" else method.gamma, steps.kept.sum(axis=1)
    rewards = steps.kept * (steps.raw_rewards - state["rate"]) * gamma ** np.arange(method.n_step)
    target = rewards.sum(axis=1) + gamma**count * ~steps.terminated * next_values
    for name in ("critic", "twin"):
        state[name] = descended(
            state[name], lambda w: np.mean((value(w) - target) ** 2) / 2, method.critic_step
        )
    if method.objective == "average_reward":
        state["rate"] += method.reward_step * (next_values.mean() - state["rate"])


def move_targets(state, names, tau):
    for name in names:
        for layer, arrays in state["slow"][name].items():
            for kind in arrays:
                arrays[kind] = (1 - tau) * arrays[kind] + tau * state[name][layer][kind]


def sac(state, method, steps, noise, number):
    (seen,), (later,), discrete = steps.observation, steps.next_observation, steps.action.ndim == 1

    def soft_value_and_entropy(actor, critics, seen, noise):
        outputs = network(actor, seen)
        if discrete:
            pi, least = softmax(outputs), np.minimum(*(network(critics[x], seen) for x in ("critic", "twin")))
            return (pi * (least - state["alpha"] * np.log(pi))).sum(axis=1), -(pi * np.log(pi)).sum(axis=1)
        mean, log_std = np.split(outputs, 2, axis=1)
        action = np.tanh(mean + np.exp(log_std) * noise)
        density = np.exp(-(noise**2) / 2) / (np.sqrt(2 * np.pi) * np.exp(log_std) * (1 - action**2))
        least = np.minimum(*(network(critics[x], seen, action)[:, 0] for x in ("critic", "twin")))
        return least - state["alpha"] * np.log(density).sum(axis=1), -np.log(density).sum(axis=1)

    def value(weights):
        if discrete:
            return network(weights, seen)[np.arange(len(seen)), steps.action]
        return network(weights, seen, steps.action)[:, 0]

    next_values = soft_value_and_entropy(state["actor"], state["slow"], later, noise[0])[0]
    fit_critics(state, method, steps, next_values, value)
    entropy = soft_value_and_entropy(state["actor"], state, seen, noise[1])[1].mean()
    state["actor"] = descended(
        state["actor"],
        lambda w: -soft_value_and_entropy(w, state, seen, noise[1])[0].mean(),
        method.actor_step,
    )
    unit = np.log(len(state["actor"]["head"]["bias"])) if discrete else steps.action.shape[1]
    state["alpha"] *= np.exp(method.temperature_step * (method.target_entropy * unit - entropy))
    move_targets(state, ("critic", "twin"), method.tau)


def td3(state, method, steps, noise, number):
    (seen,), (later,), slow = steps.observation, steps.next_observation, state["slow"]
    jitter = np.clip(method.target_noise * noise[0], -method.noise_clip, method.noise_clip)
    action = np.clip(np.tanh(network(slow["actor"], later)) + jitter, -1, 1)
    next_values = np.minimum(*(network(slow[name], later, action)[:, 0] for name in ("critic", "twin")))
    fit_critics(state, method, steps, next_values, lambda w: network(w, seen, steps.action)[:, 0])
    if number % method.policy_delay == method.policy_delay - 1:
        state["actor"] = descended(
            state["actor"],
            lambda w: -network(state["critic"], seen, np.tanh(network(w, seen))).mean(),
            method.actor_step,
        )
        move_targets(state, slow, method.tau)
