"""Resizing torch tensors. Nothing imports these modules until it is given a tensor."""
