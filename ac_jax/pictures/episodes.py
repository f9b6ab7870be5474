"""An episode as a GIF."""

import io
import math
from collections.abc import Callable
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from jax import Array
from PIL import Image, ImageColor, ImageDraw

from ac_jax.backend.carrying import as_given
from ac_jax.backend.keys import checked_key_data, fast_key
from ac_jax.backend.programs import Program
from ac_jax.envs.adapters.gymnax import Gymnax
from ac_jax.envs.environment import Environment, Position
from ac_jax.errors import ConfigError
from ac_jax.models.agent import Agent
from ac_jax.pictures.figures import COLOURS
from ac_jax.settings import Count, validated
from ac_jax.storage import files
from ac_jax.training.acting import play
from ac_jax.training.config import Config
from ac_jax.training.evaluation import environment_for

MOST_FRAMES = 5000
_SIDE = 240
Line = list[tuple[float, float]]  # in a square from −1 to 1, with y upwards


def episode_gif(
    path: files.PathLike, config: Config, agent: Agent, key: Array, *, steps: int = 500, greedy: bool = False
) -> None:
    """Write one episode, or its first `steps` steps, as a GIF.

    It draws the classic-control tasks, the course's pendulum, grids, and any environment with gymnax's
    `render(state, params)`.
    """
    environment, steps = environment_for(config, agent), validated("steps", Count, steps)
    if steps > MOST_FRAMES:
        raise ConfigError(f"steps={steps:,} is past the limit of {MOST_FRAMES:,} frames")
    if files.located(path).suffix.lower() not in ("", ".gif"):
        raise ConfigError(f"{path}: an episode is written as a GIF, so its name ends in .gif")
    files.require_writable(path)
    draw = _painter(environment)
    record = Program(_record, (("steps", steps), ("greedy", greedy)))
    with environment.running(1):
        positions, ended = jax.device_get(record(environment, agent, checked_key_data(key)))
    length = int(ended.argmax()) + 1 if ended.any() else steps
    first, *rest = (draw(jax.tree.map(lambda array, t=t: array[t], positions)) for t in range(length))
    content = io.BytesIO()
    first.save(content, "GIF", save_all=True, append_images=rest, duration=50, loop=0)
    files.write(path, content.getvalue())


def _record(
    environment: Environment, agent: Agent, key_data: Array, steps: int, greedy: bool
) -> tuple[Position, Array]:
    def step(carry: Any, key: Array) -> Any:
        transition, memory, position = play(
            environment, agent.acting_in(environment), carry[0], carry[1], key, greedy
        )
        return (memory, position), (carry[1], transition.ended)

    keys = jax.random.split(fast_key(key_data), steps + 1)
    return jax.lax.scan(step, (agent.initial_memory(), environment.reset(keys[0])), keys[1:])[1]


def _painter(environment: Environment) -> Callable[[Position], Image.Image]:
    name, space = getattr(environment.source, "name", ""), environment.observations
    parts = space.unmasked.parts
    if name in _SKETCHES:
        return lambda position: _sketch(*_SKETCHES[name](*position.observation[0].tolist()))
    if len(parts) == 1 and len(parts[0].shape) in (2, 3):
        return lambda position: _grid(space.without_mask(position.observation)[0].reshape(parts[0].shape))
    if isinstance(environment, Gymnax) and hasattr(environment.source, "render"):
        return lambda position: _rendered(
            environment.source.render(as_given(position.state), environment.env_params)[0]
        )
    raise ConfigError(
        f"{name or type(environment.source).__name__} cannot be drawn: it has no render(state, params)"
    )


def _arm(start: tuple[float, float], length: float, *angles: float) -> Line:
    """Links of equal length, each at an angle from upright."""
    joints = [start]
    for angle in angles:
        joints.append((joints[-1][0] + length * math.sin(angle), joints[-1][1] + length * math.cos(angle)))
    return joints


def _hill(position: float) -> tuple[float, float]:
    return (position + 0.3) / 0.95, 0.4 * math.sin(3 * position)


def _acrobot(cos_1: float, sin_1: float, cos_2: float, sin_2: float, *_: float) -> tuple[Line, Line]:
    shoulder = math.pi - math.atan2(sin_1, cos_1)
    return [(-1, 0.45), (1, 0.45)], _arm((0, 0), 0.45, shoulder, shoulder - math.atan2(sin_2, cos_2))


def _mountain_car(position: float, _: float) -> tuple[Line, Line]:
    return [_hill(x) for x in np.linspace(-1.2, 0.6, 40)], [_hill(position)]


# From an observation to the scenery and the moving body.
_SKETCHES: dict[str, Callable[..., tuple[Line, Line]]] = {
    "PendulumSwingUp-v0": lambda angle, _: ([], _arm((0, 0), 0.8, angle)),
    "Pendulum-v1": lambda cos, sin, _: ([], _arm((0, 0), 0.8, math.atan2(sin, cos))),
    "CartPole-v1": lambda x, _, angle, __: ([(-1, -0.4), (1, -0.4)], _arm((x / 2.6, -0.4), 0.8, angle)),
    "Acrobot-v1": _acrobot,
    "MountainCar-v0": _mountain_car,
    "MountainCarContinuous-v0": _mountain_car,
}


def _sketch(scenery: Line, body: Line) -> Image.Image:
    image = Image.new("RGB", (2 * _SIDE, 2 * _SIDE), "white")  # twice the size, for smooth edges
    pen = ImageDraw.Draw(image)
    scenery, body = ([((1 + x) * _SIDE, (1 - y) * _SIDE) for x, y in line] for line in (scenery, body))
    if scenery:
        pen.line(scenery, "gray", width=3)
    pen.line(body, COLOURS[0], width=12)
    for joint in body:
        pen.circle(joint, 13, COLOURS[1])
    return image.reduce(2)


def _grid(observation: Any) -> Image.Image:
    """Each cell takes the colour of its last channel that is on."""
    pixels = np.full((*observation.shape[:2], 3), 255, np.uint8)
    for index, channel in enumerate(np.moveaxis(np.atleast_3d(observation), -1, 0)):
        pixels[channel > 0] = ImageColor.getrgb(COLOURS[index % len(COLOURS)])
    zoom = max(_SIDE // max(pixels.shape), 1)
    return Image.fromarray(pixels.repeat(zoom, axis=0).repeat(zoom, axis=1))


def _rendered(figure: Any) -> Image.Image:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=50)
    plt.close(figure)
    return Image.open(content).convert("RGB")
