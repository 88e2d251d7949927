"""`python -m meow`, which is also how `torchrun -m meow train` starts."""

from meow.cli import main

main()
