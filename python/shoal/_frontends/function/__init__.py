"""Trainers that run a user's function on every worker.

The function's `Session` hands each report to the driver's `ReportHandler`, which keeps them in the run's `RunFolder`.
"""
