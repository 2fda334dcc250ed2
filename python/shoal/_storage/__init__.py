"""Folders, object stores and the checkpoints of users' own loops."""
