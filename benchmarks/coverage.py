"""How often a sweep's 95% interval covers a known answer."""

from benchmarks import harness

_SEEDS = (3, 5, 10, 16, 50)


def table(quick: bool) -> None:
    """On normal and on skewed scores."""
    import numpy as np
    from scipy import stats

    from ac_jax.sweeps.statistics import estimate

    harness.heading("Seeds", *map(str, _SEEDS))
    for name, scores in (("Normal scores", stats.norm()), ("Exponential scores", stats.expon())):
        truth = scores.expect(lb=scores.ppf(0.25), ub=scores.ppf(0.75), conditional=True)
        studies = (scores.rvs((10 if quick else 1500, seeds), random_state=1) for seeds in _SEEDS)
        covered = (
            np.mean([low <= truth <= high for _, low, high in map(estimate, study)]) for study in studies
        )
        harness.row(name, *(f"{share:.0%}" for share in covered))
