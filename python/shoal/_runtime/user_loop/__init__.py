"""Runs a training loop that the user has written, on every worker of a group."""
