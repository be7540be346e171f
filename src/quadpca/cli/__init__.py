"""The `quadpca` command. Each subcommand imports its numerical libraries only when it runs."""

import click

from quadpca import __version__
from quadpca.cli import decode, demo, encode, fit, info


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """PCA with a guarded quadratic decoder. Start with `quadpca demo`."""


for module in (demo, fit, encode, decode, info):
    main.add_command(module.run)
