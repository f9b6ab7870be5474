"""Copies of a Gymnasium environment, stepped in this process and in workers.

A worker runs this file as a script, so it imports neither JAX nor the user's main module.
"""

import os
import pickle
import subprocess
import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

MASK = "action_mask"  # as in `spaces`, which a worker does not import


def observed(env: Any, observation: Any, info: Mapping[str, Any], masks: str | None) -> Any:
    """With the legal actions beside it, if the environment gives them in "info" or by a "method"."""
    if masks is None:
        return observation
    mask = info[MASK] if masks == "info" else env.get_wrapper_attr("action_masks")()
    mask = mask if isinstance(mask, tuple) else np.asarray(mask)
    return (
        {**observation, MASK: mask}
        if isinstance(observation, Mapping)
        else {"observation": observation, MASK: mask}
    )


class Simulators:
    """A row of environments. Each request gives the seed of the episode that it is for, and its time.

    So a simulator that has been used for something else in the meantime is reset again.
    """

    def __init__(self, factory: Callable, masks: str | None, record: tuple[str, ...]) -> None:
        self._factory, self._masks, self._record = factory, masks, record
        self._envs: list[Any] = []
        self._places: list[tuple[int, int] | None] = []

    def reset(self, seeds: np.ndarray) -> list[np.ndarray]:
        """Each part of the first observations."""
        return _stacked([self._start(slot, seed) for slot, seed in enumerate(seeds[:, 0].tolist())])

    def step(self, requests: np.ndarray, actions: np.ndarray) -> list[np.ndarray]:
        """The numbers of each step, the parts of the successors, and those of the observations to go on from.

        A request is the episode's seed, its time, whether the limit cuts it now, and a seed for the next one.
        """
        rows = []
        for slot, (seed, time, cut, next_seed) in enumerate(requests.tolist()):
            if slot >= len(self._places) or self._places[slot] != (seed, time):
                assert time == 0, "a simulator cannot go back to the middle of an episode"
                self._start(slot, seed)
            env = self._envs[slot]
            observation, reward, terminated, truncated, info = env.step(
                _action(env.action_space, actions[slot])
            )
            numbers = [np.asarray(reward).item(), terminated, truncated or cut]
            numbers += [_looked_up(info, name) for name in self._record]
            self._places[slot], successor = (
                (seed, time + 1),
                _parts(observed(env, observation, info, self._masks)),
            )
            ended = terminated or truncated or cut
            rows.append([numbers, *successor, *(self._start(slot, next_seed) if ended else successor)])
        return _stacked(rows)

    def close(self) -> None:
        """Every environment."""
        while self._envs:
            self._envs.pop().close()

    def _start(self, slot: int, seed: int) -> list[np.ndarray]:
        while len(self._envs) <= slot:
            self._envs.append(self._factory())
            self._places.append(None)
        self._places[slot] = seed, 0
        observation, info = self._envs[slot].reset(seed=seed)
        return _parts(observed(self._envs[slot], observation, info, self._masks))


def _parts(observation: Any) -> list[np.ndarray]:
    """In the order of JAX's pytrees. Copied, since an environment may write to its arrays again."""
    if isinstance(observation, Mapping):
        observation = tuple(observation[name] for name in sorted(observation))
    if isinstance(observation, tuple):
        return [part for child in observation for part in _parts(child)]
    return [np.array(observation)]


def _action(space: Any, numbers: np.ndarray) -> Any:
    """From one row of numbers, to an element of the space."""
    if not hasattr(space, "spaces"):
        return numbers.astype(space.dtype).reshape(space.shape)[()]
    named, rest = isinstance(space.spaces, Mapping), numbers
    children = {}
    for name in sorted(space.spaces) if named else range(len(space.spaces)):
        size = _count(space[name])
        children[name], rest = _action(space[name], rest[:size]), rest[size:]
    return children if named else tuple(children.values())


def _count(space: Any) -> int:
    inner = getattr(space, "spaces", None)
    return 1 if inner is None else sum(map(_count, inner.values() if isinstance(inner, Mapping) else inner))


def _looked_up(info: Any, name: str) -> float:
    """0 on the steps that lack it."""
    if name in info:
        return np.asarray(info[name]).item()
    outer, _, inner = name.partition("/")
    return _looked_up(info[outer], inner) if isinstance(info.get(outer), Mapping) else 0.0


def _stacked(rows: list[list[Any]]) -> list[np.ndarray]:
    return [np.array(column) for column in zip(*rows, strict=True)]


class Pool:
    """`Simulators` in this process and in each worker. Row n of a request always goes to the same one."""

    def __init__(self, simulators: Simulators, processes: int) -> None:
        self._own, self._workers = simulators, []
        for _ in range(processes - 1):
            # In a session of its own, so that Ctrl-C reaches only this process. It ends when its input does.
            command = [sys.executable, "-P", __file__]
            worker = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
            )
            self._workers.append(worker)
            _send(worker.stdin, sys.path)
            _send(worker.stdin, portable(simulators))

    def ask(self, method: str, *arrays: np.ndarray) -> list[np.ndarray]:
        """A method of `Simulators`, with the rows dealt out."""
        count, total = min(len(self._workers) + 1, len(arrays[0])), len(self._workers) + 1
        if count == 1:
            return getattr(self._own, method)(*arrays)
        for index, worker in enumerate(self._workers[: count - 1], 1):
            _send(worker.stdin, (method, [array[index::total] for array in arrays]))
        answers = [getattr(self._own, method)(*(array[::total] for array in arrays))]
        answers += [_answer(worker) for worker in self._workers[: count - 1]]
        order = np.argsort(np.concatenate([np.arange(i, len(arrays[0]), total) for i in range(count)]))
        return [np.concatenate(column)[order] for column in zip(*answers, strict=True)]

    def close(self) -> None:
        """End the workers, and close every environment."""
        for worker in self._workers:
            worker.communicate()
        self._own.close()


def portable(simulators: Simulators) -> bytes:
    """The arguments of the same simulators, for a worker."""
    import cloudpickle

    return cloudpickle.dumps((simulators._factory, simulators._masks, simulators._record))


def _send(stream: Any, message: Any) -> None:
    pickle.dump(message, stream)
    stream.flush()


def _answer(worker: Any) -> list[np.ndarray]:
    try:
        answer = pickle.load(worker.stdout)
    except EOFError:
        raise RuntimeError(f"a worker process ended with code {worker.wait()}") from None
    if isinstance(answer, str):
        error = RuntimeError(answer.strip().splitlines()[-1])
        error.add_note(f"In a worker process:\n{answer}")
        raise error
    return answer


def _serve(requests: Any, answers: Any) -> None:
    sys.path[:] = pickle.load(requests)
    arguments, simulators = pickle.load(requests), None
    while requests.peek(1):
        method, arrays = pickle.load(requests)
        try:
            simulators = simulators or Simulators(*pickle.loads(arguments))
            answer = getattr(simulators, method)(*arrays)
        except Exception:
            answer = traceback.format_exc()
        _send(answers, answer)
    if simulators:
        simulators.close()


if __name__ == "__main__":
    to_parent = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # so that what an environment prints cannot mix with the answers
    _serve(sys.stdin.buffer, to_parent)
