"""A section as it is read: enough to describe a rung, and to build it once a base is at hand."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from boundlm.predictors.ngram.experts import Experts
from boundlm.predictors.predictor import Predictor
from boundlm.support.errors import InputError, UnsoundModelError

if TYPE_CHECKING:
    from boundlm.predictors.builder import Builder
    from boundlm.predictors.classifier.model import Labeller


class Blueprint(ABC):
    @abstractmethod
    def describe(self) -> tuple[str, str]:
        """The rung's name, as certificates give it, and a line about it."""

    @abstractmethod
    def build(self, builder: "Builder", below: Sequence[Predictor]) -> "Predictor | Labeller":
        """`below` are the rungs before this one, with the experts' tiers in their place."""

    @property
    def uses_base(self) -> bool:
        return False


@dataclass(frozen=True)
class Ready(Blueprint):
    """A rung that needs nothing but the message."""

    predictor: Predictor
    name: str
    description: str

    def describe(self) -> tuple[str, str]:
        return self.name, self.description

    def build(self, builder: "Builder", below: Sequence[Predictor]) -> Predictor:
        return self.predictor


class ExpertsBlueprint(ABC):
    @abstractmethod
    def describe(self) -> str: ...

    @abstractmethod
    def build(self, builder: "Builder", trunk: Sequence[Predictor]) -> Experts: ...


@dataclass(frozen=True)
class Blueprints:
    rungs: Sequence[Blueprint]
    experts: ExpertsBlueprint | None = None


@contextmanager
def refusing() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise UnsoundModelError(f"The model file is refused: {str(error).rstrip('.')}.") from None
