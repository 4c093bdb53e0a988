"""Files, behind one read and one write. `format.Format` says what each format provides."""
