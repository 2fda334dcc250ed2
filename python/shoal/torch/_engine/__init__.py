"""PyTorch modules in the engine's training loop."""
