"""Meow timed beside its peers."""
