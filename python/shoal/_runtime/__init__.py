"""Runs a job in other processes, which the caller, the *driver*, starts and replaces.

Each has an `Agent`. The driver's `Gang` polls the agents, so they never need to reach it, and its `RequestHandler` answers what
they ask. A `Launcher` says where they run. The `Pilot` forms one gang after another until the run has ended.
"""
