"""What samples mean: axes, geometry, colour, alpha and labels."""
