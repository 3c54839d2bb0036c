"""The version, apart from `dsom` itself so that any layer may import it."""

__version__ = "0.3.0"
