"""Folders and object stores, and the copying of run folders to and from them."""
