"""Probability distributions, for sampling from a policy or a latent space and scoring samples."""

from aakaar.distributions.base import Distribution as Distribution
from aakaar.distributions.base import Independent as Independent
from aakaar.distributions.bernoulli import Bernoulli as Bernoulli
from aakaar.distributions.categorical import Categorical as Categorical
from aakaar.distributions.kl import kl_divergence as kl_divergence
from aakaar.distributions.normal import Normal as Normal
from aakaar.distributions.uniform import Uniform as Uniform
from aakaar.frontend.namespaces import publish as _publish

_publish(__name__)
