"""Machine code: addresses and sizes in, bytes out. Nothing here knows what a Tensor is."""
