"""The ops, one file per family: primitives, and compositions of them."""
