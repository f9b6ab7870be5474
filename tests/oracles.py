"""The methods in plain NumPy, written from the equations, and exact solutions of finite MDPs."""

import numpy as np


def softmax(preferences):
    weights = np.exp(preferences - preferences.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def score(theta, s, a):
    gradient = np.zeros_like(theta)
    gradient[s] = np.eye(theta.shape[1])[a] - softmax(theta[s])
    return gradient


def entropy_gradient(theta, s):
    gradient, pi = np.zeros_like(theta), softmax(theta[s])
    gradient[s] = -pi * (np.log(pi) - pi @ np.log(pi))
    return gradient


def _steps(log):
    return [(int(s), int(a), r, int(s2), bool(end), bool(cut and not end)) for s, a, r, s2, end, cut in log]


def actor_critic(logs, shape, method, updates):
    """Replays each environment's logged steps, and gives (θ, w, R̄)."""
    logs, sarsa = [_steps(log) for log in logs], method.estimator == "action_value"
    theta, w, rate = np.zeros(shape), np.zeros((shape[0], shape[1] if sarsa else 1)), 0.0
    gamma = 1.0 if method.objective == "average_reward" else method.gamma
    critic_lambda = method.trace_decay or 0.0
    actor_lambda = critic_lambda if method.actor_trace_decay is None else method.actor_trace_decay
    carried = [(0.0, 0.0, 1.0)] * len(logs)
    for t in range(updates):
        changes = []
        for index, log in enumerate(logs):
            (s, a, r, s2, terminated, truncated), (z_theta, z_w, weight) = log[t], carried[index]
            column, next_column = (a, log[t + 1][1]) if sarsa else (0, 0)
            target = r - rate + (0 if terminated else gamma * w[s2, next_column])
            delta = target - w[s, column]
            signal = {"td_error": delta, "no_baseline": target, "action_value": w[s, column]}[
                method.estimator
            ]
            direction = score(theta, s, a) + method.entropy * np.sign(delta) * entropy_gradient(theta, s)
            z_theta = gamma * actor_lambda * z_theta + weight * direction
            z_w = gamma * critic_lambda * z_w + np.zeros_like(w)
            z_w[s, column] += 1
            changes.append((signal * z_theta, delta * z_w, delta))
            going = (z_theta, z_w, weight * gamma if method.discount_actor else 1.0)
            carried[index] = (0.0, 0.0, 1.0) if terminated or truncated else going
        d_theta, d_w, d_rate = (np.mean(change, axis=0) for change in zip(*changes, strict=True))
        left = 1 - t / (updates - 1) if method.anneal else 1.0
        theta, w = theta + left * method.actor_step * d_theta, w + left * method.critic_step * d_w
        if method.objective == "average_reward" or method.center_rewards:
            rate += left * method.reward_step * d_rate
    return theta, w, rate


def rollout_method(logs, shape, method, updates, cap=3):
    """A2C, or PPO with one minibatch."""
    theta, w, rate, n = np.zeros(shape), np.zeros((shape[0], 1)), 0.0, method.rollout_steps
    gamma = 1.0 if method.objective == "average_reward" else method.gamma
    for update in range(updates):
        samples = []
        for log in logs:
            advantage = 0.0
            for s, a, r, s2, terminated, truncated in reversed(_steps(log)[update * n : (update + 1) * n]):
                delta = r - rate + (0 if terminated else gamma * w[s2, 0]) - w[s, 0]
                advantage = delta + (0 if terminated or truncated else gamma * method.gae_lambda * advantage)
                samples.append((s, a, advantage, advantage + w[s, 0], softmax(theta[s])[a], delta))
        advantages = np.array([sample[2] for sample in samples])
        for _ in range(getattr(method, "epochs", 1)):
            d_theta, d_w = np.zeros_like(theta), np.zeros_like(w)
            for s, a, advantage, target, old, _ in samples:
                bonus = method.entropy * abs(advantage)
                if hasattr(method, "clip"):
                    advantage, ratio = (
                        (advantage - advantages.mean()) / advantages.std(),
                        softmax(theta[s])[a] / old,
                    )
                    clipped = ratio > 1 + method.clip if advantage > 0 else not 1 - method.clip < ratio < cap
                    advantage, bonus = 0.0 if clipped else ratio * advantage, method.entropy
                d_theta += advantage * score(theta, s, a) + bonus * entropy_gradient(theta, s)
                d_w[s] += target - w[s]
            theta, w = (
                theta + method.actor_step * d_theta / len(samples),
                w + method.critic_step * d_w / len(samples),
            )
        if method.objective == "average_reward" or method.center_rewards:
            rate += method.reward_step * np.mean([sample[5] for sample in samples])
    return theta, w, rate


def reinforce(logs, shape, method):
    episodes = []
    for log in logs:
        ends = np.flatnonzero(log[:, 4] + log[:, 5]) + 1
        episodes.append([_steps(episode) for episode in np.split(log, ends)[:-1]])
    theta, w = np.zeros(shape), np.zeros((shape[0], 1))
    for batch in zip(*episodes, strict=True):
        d_theta, d_w = np.zeros_like(theta), np.zeros_like(w)
        for episode in batch:
            total = w[episode[-1][3], 0] if episode[-1][5] else 0.0
            for t, (s, a, r, *_) in reversed(list(enumerate(episode))):
                total = r + method.gamma * total
                weight = method.gamma**t if method.discount_actor else 1.0
                d_theta += weight * (total - method.baseline * w[s, 0]) * score(theta, s, a)
                d_w[s] += total - w[s]
        theta, w = theta + method.actor_step * d_theta / len(batch), w + method.critic_step * d_w / len(batch)
    return theta, w, 0.0


def solve_average_reward(transitions, rewards, pi):
    """The stationary distribution, the reward rate, and differential v and q."""
    chain, paid = np.einsum("sa,sat->st", pi, transitions), (pi * rewards).sum(axis=1)
    identity = np.eye(len(chain))
    mu = np.linalg.solve((identity - chain + 1).T, np.ones(len(chain)))
    v = np.linalg.solve(identity - chain + mu, paid - mu @ paid)
    return mu, mu @ paid, v, rewards - mu @ paid + transitions @ v


def solve_discounted(transitions, rewards, pi, gamma):
    chain = np.einsum("sa,sat->st", pi, transitions)
    return np.linalg.solve(np.eye(len(chain)) - gamma * chain, (pi * rewards).sum(axis=1))


def reward_rate_gradient(transitions, rewards, theta):
    """By central differences, so it does not lean on the policy gradient theorem."""
    gradient = np.zeros_like(theta)
    for index in np.ndindex(theta.shape):
        nudge = np.zeros_like(theta)
        nudge[index] = 1e-5
        up, down = (
            solve_average_reward(transitions, rewards, softmax(theta + x))[1] for x in (nudge, -nudge)
        )
        gradient[index] = (up - down) / 2e-5
    return gradient


def course_tiles(angle, speed):
    """The course's 32 active tiles, as (column, row) pairs."""
    q1, q2 = np.floor(256 * angle / (2 * np.pi)), np.floor(256 * speed / (4 * np.pi))
    return [(((q1 + k) // 32) % 8, (q2 + (3 * k) % 32) // 32) for k in range(32)]
