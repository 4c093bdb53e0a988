"""What samples mean: axes, position, colour and metadata."""
