"""The network, its cached decoder and kernels, and the checkpoint."""
