"""Files, behind one read and one write. `table.Format` says what each format provides.

`read` returns a Raster from headers alone, with a source from `sources/stored.py`. `adapt` fits an image to the format.
`write` takes the geometry from the image and never from the header that was read, since the axes may have been turned.

Libraries often warn and go on where their result is incomplete. `failures.hearing_warnings` hears them, and a reader
turns each into a refusal or a note. A header that holds text overrides `keeping`. A reader hands on what it does not
interpret as `Metadata.blocks`, and gives a note for anything else that it passes over. Work in place is refused on
those notes, so a part that is passed over in silence would be lost.
"""
