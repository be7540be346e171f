"""The `quadpca` command. Each subcommand imports its numerical libraries only when it runs."""

import click

from quadpca import __version__
from quadpca.cli import (
    check,
    compress,
    decode,
    demo,
    encode,
    evaluate,
    fit,
    impute,
    info,
    report,
    search,
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """PCA with a guarded quadratic decoder. Start with `quadpca demo`."""


for module in (demo, fit, encode, decode, compress, search, evaluate, report, check, impute, info):
    main.add_command(module.run)
