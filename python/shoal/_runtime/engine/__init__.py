"""Runs a job of the C++ engine, in the user's own process or in a worker group."""
