"""Distributed batch training of topographic maps."""

__version__ = "0.1.0"
