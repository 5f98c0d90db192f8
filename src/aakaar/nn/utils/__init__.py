"""Tools for a model's parameters, their gradients, and batches of sequences."""

from aakaar.frontend.namespaces import publish as _publish
from aakaar.nn.utils import rnn as rnn
from aakaar.nn.utils.clip_grad import clip_grad_norm_ as clip_grad_norm_
from aakaar.nn.utils.clip_grad import clip_grad_value_ as clip_grad_value_
from aakaar.nn.utils.convert_parameters import parameters_to_vector as parameters_to_vector
from aakaar.nn.utils.convert_parameters import vector_to_parameters as vector_to_parameters

_publish(__name__, "rnn")
