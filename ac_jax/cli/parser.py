"""The command line's grammar."""

import argparse
import contextlib
import difflib
import sys
import tomllib
from collections.abc import Sequence
from typing import Any, NoReturn

from ac_jax.version import __version__

FIELDS = """\
config fields, each set as --FIELD VALUE:
  num-envs  total-steps  log-points  time-limit  normalize-observations  scale-rewards
  stagger  hold-noise  env-params.NAME  env-options.NAME  record
  algorithm    ActorCritic, Reinforce, A2C, PPO, SAC or TD3
  algorithm.{objective, gamma, center-rewards, actor-step, critic-step, reward-step, anneal, entropy,
             optimizer, max-gradient-norm, estimator, discount-actor, trace-decay, actor-trace-decay,
             baseline, rollout-steps, gae-lambda, epochs, minibatches, clip, target-kl, actor-warmup,
             exploration, slow-critic, batch-size, replay-size, warmup-steps, updates-per-step, tau, n-step,
             target-entropy, temperature-step, action-noise, target-noise, noise-clip, policy-delay}
  model        Tabular, Linear, TileCoding, MLP, Conv or Recurrent
  model.{hidden, activation, layer-norm, sparsity, channels, kernel-size, memory-size, tilings, tiles,
         wrap, low, high, initial-preferences, initial-std, shared}
  critic-model, critic-model.FIELD    as for the model

example: ac-jax train Acrobot-v1 --preset ppo --total-steps 1e6 --model.hidden 32,32
"""
_ENV = "an id, or module:factory for your own environment"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ac-jax: error: {message}\n")


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    """The options, with the config fields that were set in `.fields`."""
    parser = _Parser(prog="ac-jax", description="Actor-critic reinforcement learning in JAX.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, configurable: bool = False) -> Any:
        sub = commands.add_parser(
            name,
            help=summary,
            description=summary,
            allow_abbrev=False,
            epilog=FIELDS if configurable else None,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        sub.add_argument("--json", action="store_true", help="print the outcome as JSON")
        if configurable:
            sub.add_argument("env", nargs="?", metavar="ENV", help=_ENV)
            sub.add_argument(
                "--preset", help="the preset to start from, or none (default: the algorithm's, if any)"
            )
            sub.add_argument("--config", metavar="FILE", help="a TOML file of fields; flags win over it")
        if configurable or name in ("evaluate", "plot", "compare"):
            sub.add_argument("--seed", type=int, default=0, help="default: 0")
        return sub.add_argument

    add = command("train", "train one agent, and evaluate it", configurable=True)
    add("--directory", metavar="DIR", help="write checkpoints here, and resume from them")
    add("--checkpoint-seconds", type=float, default=60.0, metavar="S", help="default: 60")
    add("--start", metavar="DIR", help="begin from the agent saved here")
    add("--evaluate-every", type=int, metavar="N", help="also evaluate at every Nth logging window")
    add("--stop-at", type=float, metavar="RETURN", help="end once an evaluation reaches this")
    add(
        "--keep", type=str.lower, choices=["last", "best"], default="last", help="which agent (default: last)"
    )
    add("--tensorboard", metavar="DIR", help="write live curves here")
    add("--episodes", type=int, default=128, help="for the final evaluation (default: 128)")

    add = command("sweep", "train a grid of settings on several seeds, and rank them", configurable=True)
    _add_ranges(add)
    add("--samples", type=int, metavar="N", help="draws from the ranges")
    add("--seeds", type=int, default=16, metavar="N", help="runs of each setting (default: 16)")
    add("--rescore", type=int, metavar="SEEDS", help="score the winner again on fresh seeds")
    _add_outputs(add)

    add = command("search", "find good settings within a budget of steps", configurable=True)
    _add_ranges(add)
    add("--budget", type=value_of, required=True, metavar="STEPS", help="environment steps in all")
    add(
        "--method",
        type=str.lower,
        choices=["halving", "random", "population"],
        default="halving",
        help="default: halving",
    )
    add("--rescore", type=int, default=16, metavar="SEEDS", help="fresh seeds for the winner (default: 16)")
    add("--save", metavar="FILE", help="write the winner as a TOML config")
    _add_outputs(add)

    add = command("compare", "compare methods over several tasks")
    add("envs", nargs="+", metavar="ENV", help=_ENV)
    add("--method", action="append", required=True, help="an algorithm, preset:NAME or FILE.toml; repeat it")
    add(
        "--reference",
        action="append",
        default=[],
        metavar="ENV=LOW,HIGH",
        help="the returns that count as 0 and 1",
    )
    add("--seeds", type=int, default=10, metavar="N", help="runs of each method on each task (default: 10)")
    add("--total-steps", type=value_of, metavar="STEPS", help="of every run (default: each config's own)")
    add("--episodes", type=int, default=128, help="for each evaluation (default: 128)")
    add(
        "--kind",
        type=str.lower,
        choices=["intervals", "profiles", "curves"],
        default="intervals",
        help="of the figure (default: intervals)",
    )
    _add_outputs(add)

    add = command("bench", "time a config on this machine", configurable=True)
    add("--seeds", type=int, default=1, metavar="N", help="time a sweep of this many runs")
    add("--repeats", type=int, default=3, metavar="N", help="timed runs after the first (default: 3)")

    add = command("evaluate", "score a saved agent")
    add("directory", metavar="DIR")
    add("--env", help="another environment to score it on, or module:factory if the run used your own")
    add("--episodes", type=int, default=128, help="default: 128")
    add("--greedy", action="store_true", help="take the most likely actions")

    add = command("plot", "draw a saved run or sweep")
    add("directory", metavar="DIR")
    add("--env", help="module:factory, if the run used your own environment")
    add(
        "--kind",
        type=str.lower,
        choices=["curves", "diagnostics", "maps", "episode", "sensitivity", "heatmap"],
        help="default: suits what is saved",
    )
    add("--metric", help="what the curves show (default: the return)")
    add("--output", "-o", metavar="FILE", help="default: a file in DIR")

    add = command("presets", "list the presets, or print one as TOML")
    add("env", nargs="?", metavar="ENV")
    add("name", nargs="?", metavar="NAME")

    # Fields go first: argparse would take the value of a flag that it does not know for ENV.
    words = list(sys.argv[1:] if arguments is None else arguments)
    sub = commands.choices.get(words[0]) if words else None
    rest, fields = _take_fields(sub, words) if sub and sub.epilog else (words, {})
    return parser.parse_args(rest, argparse.Namespace(fields=fields))


def _add_ranges(add: Any) -> None:
    for flag, metavar, summary in (
        ("--grid", "A,B,C", "values to try; this and the ranges may be repeated"),
        ("--uniform", "LOW,HIGH", "a range to draw from"),
        ("--log-uniform", "LOW,HIGH", "the same, on a log scale"),
        ("--integer", "LOW,HIGH", "a range of whole numbers"),
        ("--log-integer", "LOW,HIGH", "the same, on a log scale"),
    ):
        add(flag, action="append", default=[], metavar=f"FIELD={metavar}", help=summary)
    scores = {"choices": ["evaluate", "reward"], "default": "evaluate"}
    add("--score", type=str.lower, **scores, help="what ranks runs (default: evaluate)")
    add("--last", type=value_of, metavar="STEPS", help="with --score reward, count only the last steps")


def _add_outputs(add: Any) -> None:
    add("--directory", metavar="DIR", help="keep finished runs here, and go on from them")
    add("--csv", metavar="FILE", help="write each run's score")
    add("--plot", metavar="FILE", help="write a figure")


def _take_fields(parser: argparse.ArgumentParser, words: list[str]) -> tuple[list[str], dict[str, Any]]:
    flags = list(parser._option_string_actions)
    rest, fields = [], {}
    while words:
        word = words.pop(0)
        flag, equals, text = word.partition("=")
        if not flag.startswith("--"):
            rest.append(word)
        elif flag.replace("_", "-") in flags:
            rest.append(flag.replace("_", "-") + equals + text)
        elif meant := difflib.get_close_matches(flag, flags, n=1, cutoff=0.8):
            parser.error(f"unknown option {flag}; did you mean {meant[0]}?")
        elif equals or (words and not words[0].startswith("--")):
            fields[field_name(flag[2:])] = value_of(text if equals else words.pop(0))
        else:
            parser.error(f"{flag} is not an option, and as a config field it needs a value")
    return rest, fields


def field_name(text: str) -> str:
    """Dashes and underscores are alike."""
    return text.strip().replace("-", "_")


def value_of(text: str) -> Any:
    """A TOML value, a list without its brackets, or else plain text."""
    for candidate in (text, f"[{text}]"):
        with contextlib.suppress(tomllib.TOMLDecodeError):
            return tomllib.loads(f"value = {candidate}")["value"]
    if "," in text:
        return [value_of(item.strip()) for item in text.split(",")]
    with contextlib.suppress(ValueError):  # such as .5, which TOML does not allow
        return float(text)
    return text
