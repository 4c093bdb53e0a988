"""`resizecli` and `python -m resizecli`."""

from resizecli.cli.process import main

if __name__ == "__main__":
    main()
