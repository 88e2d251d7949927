"""Labels, sample weights, the bootstrap, fitting and evaluation."""
