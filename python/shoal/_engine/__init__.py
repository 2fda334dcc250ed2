"""Options, callbacks, jobs and results, on top of the bindings."""
