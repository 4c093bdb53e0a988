"""The stages of a resize as data, and the back ends that run them."""
