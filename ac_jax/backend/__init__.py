"""All that knows the hardware, XLA or JAX's internals."""
