"""From recorded calls to Plans: simplify, lower, fuse, place memory, and run in one native call."""
