"""Volume formats, and bare arrays."""
