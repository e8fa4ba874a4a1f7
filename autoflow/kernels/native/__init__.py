"""Loop nests written in Numba. They are imported only when the disk cache lacks their code."""
