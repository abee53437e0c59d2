"""`python -m posterity`."""

import sys

from posterity.cli import main

if __name__ == "__main__":
    sys.exit(main())
