"""`python -m quadpca`."""

from quadpca.cli import main

main(prog_name="quadpca")
