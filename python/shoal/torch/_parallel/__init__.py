"""Data parallelism for the training loops that users write."""
