"""Other libraries' images. Each module has `origin`, which takes one in, and `export`, which gives one back."""
