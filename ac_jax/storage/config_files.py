"""Configs as TOML files."""

import tomllib
from typing import Any

import tomli_w

from ac_jax.errors import ConfigError
from ac_jax.storage import files
from ac_jax.storage.plain import Table
from ac_jax.storage.tables import explicit, from_table, to_table
from ac_jax.training.config import Config


def read_table(path: files.PathLike) -> Table:
    """A TOML file's contents, with or without a byte-order mark."""
    try:
        return tomllib.loads(files.located(path).read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text, which TOML must be: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def as_toml(config: Config) -> str:
    """The text of a config file, with the defaults written out."""
    return tomli_w.dumps(to_table(explicit(config)))


def load_config(path: files.PathLike, base: Config | None = None, **own: Any) -> Config:
    """Read a TOML file, as changes to `base` if there is one. It never runs code.

    Pass a user's own `env`, `env_params`, `model`, `algorithm` or `optimizer` again, by keyword.
    """
    return from_table(read_table(path), base, **own)


def save_config(path: files.PathLike, config: Config) -> None:
    """Write a config as TOML, with its defaults written out."""
    files.write(path, as_toml(config))
