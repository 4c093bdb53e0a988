"""The registry of formats. Each file here sets `FORMAT`, and imports no codec, since all are loaded on every run."""
