"""Where bytes live: folders, archives and buckets, with the write rule, locks and atomic renaming."""
