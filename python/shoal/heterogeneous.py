"""How the layers and the tables of a model are each kept in step."""

from shoal._engine.strategy import Arch, HeterogeneousStrategy, PSStrategy, UpdateStrategy

__all__ = ["Arch", "HeterogeneousStrategy", "PSStrategy", "UpdateStrategy"]
