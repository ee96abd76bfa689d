"""The command line. Only a command that computes imports JAX, so that `--help` answers at once."""

from jaxols.cli.app import main

__all__ = ["main"]
