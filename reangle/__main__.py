"""Entry point of `python -m reangle` and `torchrun -m reangle`."""

import sys
from importlib.metadata import entry_points

if __name__ == "__main__":
    (command,) = entry_points(group="console_scripts", name="reangle")
    sys.exit(command.load()())
