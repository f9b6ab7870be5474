"""`python -m ac_jax` is `ac-jax`."""

from ac_jax.cli import main

raise SystemExit(main())
