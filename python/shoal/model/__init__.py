"""The built-in models."""

from shoal.model import ctr

__all__ = ["ctr"]
