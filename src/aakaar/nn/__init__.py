"""Neural network layers."""

import typing as _typing

from aakaar.frontend.namespaces import publish as _publish
from aakaar.nn import functional as functional
from aakaar.nn import hooks as _hooks
from aakaar.nn import init as init
from aakaar.nn import loading as _loading
from aakaar.nn import members as _members
from aakaar.nn import parameter as _parameter
from aakaar.nn import utils as utils
from aakaar.nn.activations import ELU as ELU
from aakaar.nn.activations import GELU as GELU
from aakaar.nn.activations import GLU as GLU
from aakaar.nn.activations import SELU as SELU
from aakaar.nn.activations import Hardsigmoid as Hardsigmoid
from aakaar.nn.activations import Hardswish as Hardswish
from aakaar.nn.activations import Hardtanh as Hardtanh
from aakaar.nn.activations import LeakyReLU as LeakyReLU
from aakaar.nn.activations import LogSigmoid as LogSigmoid
from aakaar.nn.activations import LogSoftmax as LogSoftmax
from aakaar.nn.activations import Mish as Mish
from aakaar.nn.activations import PReLU as PReLU
from aakaar.nn.activations import ReLU as ReLU
from aakaar.nn.activations import ReLU6 as ReLU6
from aakaar.nn.activations import Sigmoid as Sigmoid
from aakaar.nn.activations import SiLU as SiLU
from aakaar.nn.activations import Softmax as Softmax
from aakaar.nn.activations import Softplus as Softplus
from aakaar.nn.activations import Tanh as Tanh
from aakaar.nn.batch_norm import BatchNorm1d as BatchNorm1d
from aakaar.nn.batch_norm import BatchNorm2d as BatchNorm2d
from aakaar.nn.batch_norm import BatchNorm3d as BatchNorm3d
from aakaar.nn.containers import ModuleDict as ModuleDict
from aakaar.nn.containers import ModuleList as ModuleList
from aakaar.nn.containers import ParameterDict as ParameterDict
from aakaar.nn.containers import ParameterList as ParameterList
from aakaar.nn.containers import Sequential as Sequential
from aakaar.nn.convolution import Conv1d as Conv1d
from aakaar.nn.convolution import Conv2d as Conv2d
from aakaar.nn.convolution import Conv3d as Conv3d
from aakaar.nn.convolution import ConvTranspose1d as ConvTranspose1d
from aakaar.nn.convolution import ConvTranspose2d as ConvTranspose2d
from aakaar.nn.convolution import ConvTranspose3d as ConvTranspose3d
from aakaar.nn.dropout import Dropout as Dropout
from aakaar.nn.dropout import Dropout1d as Dropout1d
from aakaar.nn.dropout import Dropout2d as Dropout2d
from aakaar.nn.dropout import Dropout3d as Dropout3d
from aakaar.nn.embedding import Embedding as Embedding
from aakaar.nn.instance_norm import InstanceNorm1d as InstanceNorm1d
from aakaar.nn.instance_norm import InstanceNorm2d as InstanceNorm2d
from aakaar.nn.instance_norm import InstanceNorm3d as InstanceNorm3d
from aakaar.nn.linear import Linear as Linear
from aakaar.nn.loss_layers import BCELoss as BCELoss
from aakaar.nn.loss_layers import BCEWithLogitsLoss as BCEWithLogitsLoss
from aakaar.nn.loss_layers import CrossEntropyLoss as CrossEntropyLoss
from aakaar.nn.loss_layers import HuberLoss as HuberLoss
from aakaar.nn.loss_layers import KLDivLoss as KLDivLoss
from aakaar.nn.loss_layers import L1Loss as L1Loss
from aakaar.nn.loss_layers import MSELoss as MSELoss
from aakaar.nn.loss_layers import NLLLoss as NLLLoss
from aakaar.nn.loss_layers import SmoothL1Loss as SmoothL1Loss
from aakaar.nn.loss_layers import TripletMarginLoss as TripletMarginLoss
from aakaar.nn.module import Module as Module
from aakaar.nn.multihead import MultiheadAttention as MultiheadAttention
from aakaar.nn.normalization import GroupNorm as GroupNorm
from aakaar.nn.normalization import LayerNorm as LayerNorm
from aakaar.nn.normalization import RMSNorm as RMSNorm
from aakaar.nn.padding import ConstantPad1d as ConstantPad1d
from aakaar.nn.padding import ConstantPad2d as ConstantPad2d
from aakaar.nn.padding import ReflectionPad1d as ReflectionPad1d
from aakaar.nn.padding import ReflectionPad2d as ReflectionPad2d
from aakaar.nn.padding import ReplicationPad1d as ReplicationPad1d
from aakaar.nn.padding import ReplicationPad2d as ReplicationPad2d
from aakaar.nn.padding import ZeroPad1d as ZeroPad1d
from aakaar.nn.padding import ZeroPad2d as ZeroPad2d
from aakaar.nn.parameter import Buffer as Buffer
from aakaar.nn.parameter import Parameter as Parameter
from aakaar.nn.pooling_layers import AdaptiveAvgPool1d as AdaptiveAvgPool1d
from aakaar.nn.pooling_layers import AdaptiveAvgPool2d as AdaptiveAvgPool2d
from aakaar.nn.pooling_layers import AdaptiveAvgPool3d as AdaptiveAvgPool3d
from aakaar.nn.pooling_layers import AdaptiveMaxPool1d as AdaptiveMaxPool1d
from aakaar.nn.pooling_layers import AdaptiveMaxPool2d as AdaptiveMaxPool2d
from aakaar.nn.pooling_layers import AdaptiveMaxPool3d as AdaptiveMaxPool3d
from aakaar.nn.pooling_layers import AvgPool1d as AvgPool1d
from aakaar.nn.pooling_layers import AvgPool2d as AvgPool2d
from aakaar.nn.pooling_layers import AvgPool3d as AvgPool3d
from aakaar.nn.pooling_layers import MaxPool1d as MaxPool1d
from aakaar.nn.pooling_layers import MaxPool2d as MaxPool2d
from aakaar.nn.pooling_layers import MaxPool3d as MaxPool3d
from aakaar.nn.rearranging import Flatten as Flatten
from aakaar.nn.rearranging import Identity as Identity
from aakaar.nn.rearranging import PixelShuffle as PixelShuffle
from aakaar.nn.rearranging import PixelUnshuffle as PixelUnshuffle
from aakaar.nn.rearranging import Unflatten as Unflatten
from aakaar.nn.rearranging import Unfold as Unfold
from aakaar.nn.recurrent import GRU as GRU
from aakaar.nn.recurrent import LSTM as LSTM
from aakaar.nn.recurrent import RNN as RNN
from aakaar.nn.recurrent import GRUCell as GRUCell
from aakaar.nn.recurrent import LSTMCell as LSTMCell
from aakaar.nn.recurrent import RNNCell as RNNCell
from aakaar.nn.resizing import Upsample as Upsample
from aakaar.nn.similarity import CosineSimilarity as CosineSimilarity
from aakaar.nn.similarity import PairwiseDistance as PairwiseDistance
from aakaar.nn.transformer import Transformer as Transformer
from aakaar.nn.transformer import TransformerDecoder as TransformerDecoder
from aakaar.nn.transformer import TransformerDecoderLayer as TransformerDecoderLayer
from aakaar.nn.transformer import TransformerEncoder as TransformerEncoder
from aakaar.nn.transformer import TransformerEncoderLayer as TransformerEncoderLayer

if _typing.TYPE_CHECKING:
    from aakaar.nn import parallel as parallel


_publish(
    __name__,
    "functional",
    "init",
    "utils",
    deferred=["parallel"],
    _Hook=_hooks.Hook,
    _Hooks=_hooks.Hooks,
    _IncompatibleKeys=_loading.IncompatibleKeys,
    _Members=_members.Members,
    _Parameters=_parameter.Parameters,
    _RemovableHandle=_hooks.RemovableHandle,
)
