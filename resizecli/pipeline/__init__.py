"""From an image and a recipe to the resized image, whose samples are made region by region when they are read."""
