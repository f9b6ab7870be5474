"""What formats 1 and 2 left unsaid, because there was no field for it."""

from typing import Any

from ac_jax.storage.plain import DEFAULT

# The value that gives what a run did before the field was added.
IMPLIED: dict[str, Any] = {
    "env_options": DEFAULT,
    "record": [],
    "critic_model": DEFAULT,
    "model.shared": False,
}
