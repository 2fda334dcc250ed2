"""Captures a user's module: traces its `forward`, and lowers that to a graph of the engine's operators."""
