"""Run benchmark suites and print their tables as Markdown."""

import os
from importlib import import_module
from pathlib import Path

import click
from threadpoolctl import threadpool_info

SUITES = (
    *(
        "quality",
        "speed",
        "plain",
        "guard",
        "hallucination",
        "network",
        "landmarks",
        "language",
        "picture",
        "missing",
    ),
    *("compression", "building", "search", "defaults", "filters", "writes"),
    *("monitoring", "spectra", "snapshots", "readers", "scale", "interfaces"),
)


def give_everyone_the_best_blas():
    """FAISS bundles an old OpenBLAS, which takes a newer processor for a very old one."""
    if "NUMBA_CPU_NAME" in os.environ:  # a run that holds every library to plainer instructions
        return
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    import_module("numpy")
    for library in threadpool_info():
        if library["internal_api"] == "openblas":
            os.environ["OPENBLAS_CORETYPE"] = library["architecture"]


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(SUITES))
@click.option(
    "--data",
    type=click.Path(exists=True, path_type=Path),
    help="A folder with the public data that docs/benchmarks/index.md lists.",
)
def main(suites, data):
    """Measure quadpca beside its peers. Without SUITES, run them all."""
    give_everyone_the_best_blas()
    for suite in suites or SUITES:
        import_module(f"benchmarks.{suite}").run(data)


if __name__ == "__main__":
    main()
