"""Input pipelines. A `Dataset` is a tree of stages, and an iterator is one run through it."""
