"""`python -m jaxols` is the command line."""

from jaxols.cli import main

if __name__ == "__main__":
    main()
