"""The commands: typed values in, messages and progress out."""
