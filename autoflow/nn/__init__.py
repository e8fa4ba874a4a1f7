"""Layers, losses and the Module that holds them, under PyTorch's names."""

from autoflow.nn import functional, init, modules, parameter, utils
from autoflow.nn.activation import *
from autoflow.nn.attention import *
from autoflow.nn.containers import *
from autoflow.nn.convolution import *
from autoflow.nn.dropout import *
from autoflow.nn.embedding import *
from autoflow.nn.images import *
from autoflow.nn.lazy import *
from autoflow.nn.linear import *
from autoflow.nn.loss import *
from autoflow.nn.module import Module
from autoflow.nn.normalization import *
from autoflow.nn.parameter import Buffer, Parameter
from autoflow.nn.pooling import *
from autoflow.nn.recurrent import *
from autoflow.nn.transformer import *
