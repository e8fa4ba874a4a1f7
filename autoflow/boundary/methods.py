"""The one place where Tensor is given its methods for the boundary."""

from autoflow.boundary import buffers, closing, dlpack
from autoflow.core.tensor import Tensor

for _name, _member in (buffers.MEMBERS | closing.MEMBERS | dlpack.MEMBERS).items():
    setattr(Tensor, _name, _member)
