"""Runs training in worker processes that the user's own process, the *driver*, starts, watches and restarts.

The `Controller` has a `Launcher` start a `WorkerGroup`, and starts another when a worker is lost. Each worker process
has an `Agent`, which runs the driver's tasks on a `TaskRunner`. The driver polls the agents, so they never need to
reach it, and its `RequestHandler` answers their messages.

Two kinds of work run on this: the jobs of the C++ engine in `engine`, and the loops that users write in `user_loop`.
"""
