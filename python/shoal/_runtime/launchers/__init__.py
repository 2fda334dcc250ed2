"""The launchers that start worker processes on this machine."""
