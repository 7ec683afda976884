"""A section as it is read: enough to describe a rung, and to build it once a base is at hand."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from boundlm.predictors.builder import Builder
from boundlm.predictors.limits import Demand
from boundlm.predictors.predictor import Predictor
from boundlm.support.errors import InputError, UnsoundModelError

if TYPE_CHECKING:
    from boundlm.predictors.classifier.model import Labeller

# A section opens with its place in this table, so append only. Each module is loaded only when
# needed, and its `read_section(decoder, section, given, below)` returns a `CodedRung`.
KINDS = {
    "memory": "boundlm.predictors.cache.section",
    "table": "boundlm.predictors.ngram.section",
    "network": "boundlm.predictors.network.section",
    "words": "boundlm.predictors.classifier.section",
}


class CodedRung(ABC):
    @abstractmethod
    def describe(self) -> tuple[str, str]:
        """The rung's name, as certificates give it, and a line about it."""

    @abstractmethod
    def build(self, builder: Builder, below: Sequence[Predictor]) -> "Predictor | Labeller":
        """`below` are the rungs before this one, with the experts' tiers in their place."""

    @property
    def uses_base(self) -> bool:
        return False

    def demands(self) -> dict[Demand, int]:
        """What it will cost, as far as its header tells."""
        return {}


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise UnsoundModelError(f"The model file is refused: {str(error).rstrip('.')}.") from None
