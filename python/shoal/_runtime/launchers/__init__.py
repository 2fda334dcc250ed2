"""The ways to start worker processes: on this machine, on Ray, or by an external launcher such as torchrun."""
