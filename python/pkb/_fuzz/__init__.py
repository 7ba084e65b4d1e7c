"""Random graphs, and the trials that they are put through. docs/testing.md describes them."""
