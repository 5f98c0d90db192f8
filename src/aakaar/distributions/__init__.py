"""Probability distributions, for sampling from a policy or a latent space and scoring samples."""

from aakaar.distributions.base import Distribution, Independent
from aakaar.distributions.bernoulli import Bernoulli
from aakaar.distributions.categorical import Categorical
from aakaar.distributions.kl import kl_divergence
from aakaar.distributions.normal import Normal
from aakaar.distributions.uniform import Uniform

__all__ = [
    "Bernoulli",
    "Categorical",
    "Distribution",
    "Independent",
    "Normal",
    "Uniform",
    "kl_divergence",
]


def __dir__() -> list[str]:
    return __all__
