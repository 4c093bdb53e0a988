"""The registry of conventions. Each file here is one, named as `--match` names it, and sets `CONVENTION`."""
