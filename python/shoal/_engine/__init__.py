"""Options, callbacks, jobs and the base of trained models, on top of the bindings."""
