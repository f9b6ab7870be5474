"""One command for every benchmark. Each part prints a Markdown table; plots go to benchmarks/output."""

import argparse

from benchmarks import (
    coverage,
    defaults,
    features,
    gpu,
    harness,
    off_policy,
    returns,
    same_work,
    scaling,
    searching,
    solving,
    suites,
)

PARTS = {
    "same-work": lambda options: same_work.compare(same_work.WORKLOADS, options.only, options.quick),
    "random-work": lambda options: same_work.compare(
        same_work.drawn_at_random(options.draw), options.only, options.quick
    ),
    "one-env": lambda options: same_work.compare(same_work.ONE_ENVIRONMENT, options.only, options.quick),
    "off-policy": lambda options: off_policy.compare(options.only, options.quick),
    "solve": lambda options: solving.time_to_solve(options.quick),
    "start-up": lambda options: solving.from_process_start(options.quick),
    "scaling": lambda options: scaling.plot(options.quick),
    "memory": lambda options: scaling.memory(options.quick),
    "features": lambda options: features.table(options.quick),
    "overhead": lambda options: features.overhead(options.quick),
    "coverage": lambda options: coverage.table(options.quick),
}
# These take long, or need more than the benchmark extra.
ON_REQUEST = {
    "returns": lambda options: returns.table(options.only, options.quick),
    "defaults": lambda options: defaults.table(options.only, options.quick),
    "methods": lambda options: solving.by_method(options.quick),
    "classic": lambda options: returns.classic(options.quick),
    "search": lambda options: searching.fair_bar(options.quick),
    "optuna": lambda options: searching.beside_optuna(options.quick),
    "gpu": lambda options: gpu.table(options.quick),
    "brax": lambda options: suites.brax(options.quick),
    "gymnasium": lambda options: suites.gymnasium(options.quick),
    "resets": lambda options: suites.resets(options.quick),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"{', '.join(PARTS)} (the default), or {', '.join(ON_REQUEST)}",
    )
    parser.add_argument(
        "--quick", action="store_true", help="only check that it runs; the figures mean nothing"
    )
    parser.add_argument("--draw", type=int, default=2027, help="the seed that draws random-work's workloads")
    parser.add_argument(
        "--only",
        default="",
        help="in the parts that have many rows: only those that match this pattern",
    )
    options = parser.parse_args()
    known = PARTS | ON_REQUEST
    for part in set(options.parts) - set(known):
        parser.error(f"unknown part {part!r}; choose from {', '.join(known)}")
    harness.OUTPUT.mkdir(exist_ok=True)
    with harness.worker(all_cores=True) as call:
        print(call(harness.machine))
    for part in options.parts or PARTS:
        print(f"\n## {part}")
        known[part](options)


if __name__ == "__main__":
    main()
