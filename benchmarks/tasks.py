"""Small tasks of the kind that users write, each with a known optimum.

The defaults were tuned on `TUNING`. `UNSEEN` is only for reporting.
"""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments import environment, spaces
from scipy import linalg, stats


class State(NamedTuple):
    where: Any
    time: Any


class Task(environment.Environment):
    """`limit` is None for a task that never ends, whose score is the reward per step."""

    limit: int | None
    optimum: float
    observations: Any
    actions: Any

    @property
    def default_params(self) -> Any:
        return environment.EnvParams(self.limit or 2**30)

    def observation_space(self, params: Any = None) -> Any:
        return self.observations

    def action_space(self, params: Any = None) -> Any:
        return self.actions


class Quadratic(Task):
    """x′ = Ax + Bu + noise, at a cost of xᵀQx + ρ|u|², from a start that is uniform within ±1.

    The agent sees x + `offset`, and u is its action less the middle of the bounds. The optimum is Riccati's.
    Where the bounds `bind`, it is that controller's return with its actions clipped, which is close.
    """

    def __init__(self, a, b, q, rho, limit, noise=0.0, bounds=(-1.0, 1.0), offset=0.0, bind=False):
        self.a, self.b, self.q = (np.atleast_2d(np.float32(matrix)) for matrix in (a, b, q))
        self.rho, self.limit, self.noise, self.offset, self.middle = (
            rho,
            limit,
            noise,
            offset,
            np.mean(bounds),
        )
        size, inputs = self.b.shape
        self.observations, self.actions = spaces.Box(-np.inf, np.inf, (size,)), spaces.Box(*bounds, (inputs,))
        p = linalg.solve_discrete_are(self.a, self.b, self.q, rho * np.eye(inputs))
        self.optimum = -np.trace(p) * (noise**2 if limit is None else 1 / 3 + limit * noise**2)
        if bind:
            gain = np.linalg.solve(rho * np.eye(inputs) + self.b.T @ p @ self.b, self.b.T @ p @ self.a)
            x, self.optimum = stats.qmc.Sobol(size, rng=0).random_base2(14).T * 2 - 1, 0.0
            for _ in range(limit):
                u = np.clip(-gain @ x, *np.subtract(bounds, self.middle))
                self.optimum -= ((x * (self.q @ x)).sum(0) + rho * (u * u).sum(0)).mean()
                x = self.a @ x + self.b @ u

    def reset_env(self, key: Any, params: Any) -> Any:
        x = jax.random.uniform(key, (len(self.a),), minval=-1)
        return x + self.offset, State(x, 0)

    def step_env(self, key: Any, state: State, action: Any, params: Any) -> Any:
        x, u = state.where, action - self.middle
        later = (self.a * x).sum(1) + (self.b * u).sum(1) + self.noise * jax.random.normal(key, x.shape)
        cost = (self.q * jnp.outer(x, x)).sum() + self.rho * (u * u).sum()
        return later + self.offset, State(later, state.time + 1), -cost, jnp.asarray(False), {}


class Finite(Task):
    """An MDP from `outcomes(state, action)`, a list of (probability, successor, reward).

    It starts in the first state and terminates in the `goal`. With `as_numbers`, the agent sees a state as a
    vector, and otherwise as its index. The optimum is by value iteration.
    """

    def __init__(self, states, actions, outcomes, limit=None, goal=None, as_numbers=False):
        rows = [[outcomes(state, action) for action in range(actions)] for state in states]
        table = np.zeros((3, len(states), actions, max(len(each) for row in rows for each in row)))
        for (state, row), action in itertools.product(enumerate(rows), range(actions)):
            for index, (chance, successor, reward) in enumerate(row[action]):
                table[:, state, action, index] = chance, states.index(successor), reward
        chances, self.successors, self.rewards = table[0], table[1].astype(np.int32), np.float32(table[2])
        self.edges, self.goal = (
            np.float32(chances.cumsum(-1)[..., :-1]),
            -1 if goal is None else states.index(goal),
        )
        self.limit, self.actions = limit, spaces.Discrete(actions)
        self.shown = np.float32(states).reshape(len(states), -1) if as_numbers else np.arange(len(states))
        box = spaces.Box(self.shown.min(0), self.shown.max(0), self.shown.shape[1:])
        self.observations = box if as_numbers else spaces.Discrete(len(states))

        values = np.zeros(len(states))
        for _ in range(limit or 5000):
            backed_up = (chances * (self.rewards + values[self.successors])).sum(-1).max(-1)
            rate, values = backed_up[0] - values[0], backed_up if limit else (values + backed_up) / 2
            values[np.arange(len(states)) == self.goal] = 0
        self.optimum = values[0] if limit else rate

    def reset_env(self, key: Any, params: Any) -> Any:
        return jnp.asarray(self.shown[0]), State(jnp.int32(0), 0)

    def step_env(self, key: Any, state: State, action: Any, params: Any) -> Any:
        outcome = (
            state.where,
            action,
            (jnp.asarray(self.edges)[state.where, action] < jax.random.uniform(key)).sum(),
        )
        later, reward = jnp.asarray(self.successors)[outcome], jnp.asarray(self.rewards)[outcome]
        return jnp.asarray(self.shown)[later], State(later, state.time + 1), reward, later == self.goal, {}


def _walk(
    picture: str, limit: int, cost=1.0, prize=0.0, fall=100.0, slip=0.0, wind=(), as_numbers=False
) -> Finite:
    """From S to G, past walls (#) and drops (X) that lead back to S. A slip is a move in any direction."""
    cells = {(y, x): mark for y, line in enumerate(picture.split()) for x, mark in enumerate(line)}
    start, goal = (next(cell for cell in cells if cells[cell] == mark) for mark in "SG")
    moves, corner = [(-1, 0), (1, 0), (0, -1), (0, 1)], max(cells)

    def landing(cell: Any, move: Any) -> tuple[Any, float]:
        lift = wind[cell[1]] if wind else 0
        target = tuple(np.clip(np.add(cell, move) - (lift, 0), 0, corner).tolist())
        if cells[target] == "X":
            return start, -fall
        return cell if cells[target] == "#" else target, prize * (target == goal) - cost

    def outcomes(cell: Any, action: int) -> list[Any]:
        slips = [(slip / 4, *landing(cell, move)) for move in moves] if slip else []
        return [(1 - slip, *landing(cell, moves[action])), *slips]

    states = sorted((cell for cell in cells if cells[cell] != "#"), key=lambda cell: cell != start)
    return Finite(states, 4, outcomes, limit, goal, as_numbers)


def mass() -> Task:
    """Bring a mass in the plane to rest. Early episodes drift far, at a thousand times the cost."""
    a, b = np.kron([[1, 0.1], [0, 1]], np.eye(2)), np.kron([[0.01], [0.1]], np.eye(2))
    return Quadratic(a, b, np.diag([1, 1, 0, 0]), 0.1, 200, bind=True)


def inventory() -> Task:
    """Order up to 20 items against Poisson demand, with a fee for each order."""

    def outcomes(stock: int, order: int) -> list[Any]:
        held, demand = min(stock + order, 20), stats.poisson(4)
        paid, chances = (
            2 * (held - stock) + 8 * (held > stock),
            [*demand.pmf(range(held)), demand.sf(held - 1)],
        )
        return [(p, held - sold, 5 * sold - paid - 0.4 * (held - sold)) for sold, p in enumerate(chances)]

    return Finite(list(range(21)), 21, outcomes)


def windy() -> Task:
    """Sutton & Barto, example 6.5."""
    return _walk(
        3 * ".......... " + "S......G.. " + 3 * ".......... ", 200, wind=(0, 0, 0, 1, 1, 1, 2, 2, 1, 0)
    )


def cliff() -> Task:
    """Sutton & Barto, example 6.6."""
    return _walk(3 * "............ " + "SXXXXXXXXXXG", 200)


def maze() -> Task:
    """The only reward is at the goal, and the agent sees its coordinates."""
    picture = ".......#G ..#....#. S.#....#. ..#...... .....#... ........."
    return _walk(picture, 60, cost=0.0, prize=1.0, slip=0.1, as_numbers=True)


def heater() -> Task:
    """Hold a room at 20 degrees for ever, with a power between 0 and 10."""
    return Quadratic(0.95, 0.1, 1.0, 0.05, None, noise=0.2, bounds=(0.0, 10.0), offset=20.0)


def spiral() -> Task:
    """An unstable oscillator: left alone for an episode, it grows 50 times."""
    turn = 1.04 * np.array([[np.cos(0.3), np.sin(0.3)], [-np.sin(0.3), np.cos(0.3)]])
    return Quadratic(turn, [[0], [0.2]], np.eye(2), 0.5, 100, bounds=(-4.0, 4.0))


def tanks() -> Task:
    """Three leaking tanks in a row, with pumps on two. It never ends."""
    a = [[0.85, 0.1, 0], [0.1, 0.75, 0.1], [0, 0.1, 0.85]]
    return Quadratic(
        a, [[0.02, 0], [0, 0], [0, 0.02]], np.eye(3), 0.002, None, 0.1, (0.0, 40.0), offset=100.0
    )


def machine() -> Task:
    """Run a machine as it wears, or pay to renew it. A breakdown is rare, and costs 500."""

    def outcomes(wear: int, renew: int) -> list[Any]:
        risk, pay = 0.002 * wear**2 / 10, 10 - 0.3 * wear
        running = [(risk, 0, -500), (0.3 * (1 - risk), min(wear + 1, 19), pay), (0.7 * (1 - risk), wear, pay)]
        return [(1, 0, -40)] if renew else running

    return Finite(list(range(20)), 2, outcomes)


def ledge() -> Task:
    """A slippery walk past drops that cost 300."""
    return _walk("S...X.... .#..X..#. .#.....#. .#XX.X.#. ........G", 150, fall=300.0, slip=0.1)


def hall() -> Task:
    """A long way to the only prize, seen as coordinates."""
    rows = ["S" + "." * 39, "." * 12 + "#" + "." * 14 + "#" + "." * 12, "." * 39 + "G"]
    return _walk(" ".join(rows), 500, cost=0.1, prize=20.0, slip=0.05, as_numbers=True)


def queue() -> Task:
    """Pick one of three speeds of service for a queue of up to 30, seen as a number. It never ends."""

    def outcomes(length: int, speed: int) -> list[Any]:
        served, cost = (0.2, 0.4, 0.6)[speed], 0.5 * length + (0, 1, 5)[speed]
        changes = ((0.35, 1), (served, -1), (0.65 - served, 0))
        return [(p, min(max(length + change, 0), 30), -cost) for p, change in changes]

    return Finite(list(range(31)), 3, outcomes, as_numbers=True)


TUNING: list[Callable[[], Task]] = [mass, inventory, windy, cliff, maze, heater]
UNSEEN: list[Callable[[], Task]] = [spiral, tanks, machine, ledge, hall, queue]
