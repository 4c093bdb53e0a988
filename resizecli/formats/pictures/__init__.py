"""Picture formats, which hold one frame or an animation."""
