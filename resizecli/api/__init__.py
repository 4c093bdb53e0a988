"""The Python interface. The command is built on it too."""
