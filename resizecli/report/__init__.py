"""The page that `--report` writes: the cases that need a look, plots, pictures and a table."""
