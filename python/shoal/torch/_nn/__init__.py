"""Shoal's PyTorch modules and optimizers, and helpers for tensors."""
