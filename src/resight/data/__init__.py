"""From what users have on disk to one table of samples, decoded and split."""
