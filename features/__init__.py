"""Ticks to steps, steps to factors, and their scaling."""
