"""The versions that a stored file records."""

__version__ = "0.1.0"


def library_versions() -> dict[str, str]:
    """Of those that a result depends on."""
    from importlib import metadata  # slow to import

    return {name: metadata.version(name) for name in ("jax", "jaxlib", "flax", "optax", "gymnax")}
