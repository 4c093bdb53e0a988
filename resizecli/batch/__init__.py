"""Pairing inputs with outputs, and running those jobs."""
