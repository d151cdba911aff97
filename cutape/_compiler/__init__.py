"""`function`: trace, simplify, fuse, plan, and run."""
