"""The live engine, its stores, HTTP, metrics and the page."""
