"""Where bytes live: folders, archives and buckets, with the write rule, locks and atomic renaming.

This lies above `formats/`, because the write rule must know which files make up an image. A writer sees only the
`Destination` of `formats/interface.py`.
"""
