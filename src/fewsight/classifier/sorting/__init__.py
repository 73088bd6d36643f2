"""A heap of photos without labels: sorting it into folders, and choosing which photos to label."""
