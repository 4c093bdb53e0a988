"""Making the companion files of an image true for its output. `formats/companions.py` knows their names."""
