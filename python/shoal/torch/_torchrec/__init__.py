"""Support for TorchRec's modules and batches."""
