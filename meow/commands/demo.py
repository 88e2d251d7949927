"""`meow demo`."""


def demo() -> None:
    raise NotImplementedError
