"""The folder that an export goes to: what in it is the user's, and what an older export left."""

from dataclasses import dataclass
from pathlib import Path

from boundlm.codec.container import MODEL
from boundlm.core.certificate.record import CERTIFICATE
from boundlm.interop.card import is_untouched_card, was_a_card
from boundlm.predictors.pretrained.adapter_keys import ADAPTER_WEIGHTS
from boundlm.predictors.pretrained.files import ADAPTER_CONFIG
from boundlm.support.errors import InputError
from boundlm.support.files import refuse_overwrite

_CARDS = ("README.md", "CERTIFIED.md")
"""The second serves where the first is the user's."""
_WEIGHTS = (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    "config.json",
    "generation_config.json",
    "model*.safetensors*",
)
_OF_A_RUN = ("scores.npz", "report.html")


@dataclass(frozen=True)
class Destination:
    folder: Path

    @property
    def is_export(self) -> bool:
        """With a card, and not a run's own folder, whose model file may be the only copy."""
        has_card = any(was_a_card(self.folder / name) for name in _CARDS)
        return has_card and not any((self.folder / name).exists() for name in _OF_A_RUN)

    def check(self, evidence: dict[str, bytes], force: bool) -> None:
        """`evidence` holds the certificate and the model file that will be copied there."""
        out = self.folder
        if out.is_file():
            raise InputError(f"{out} is a file, but an export is a folder. Change --out.")
        if out.is_dir() and any(out.iterdir()):
            refuse_overwrite(out, force)
        held = [out / name for name in (CERTIFICATE, MODEL) if (out / name).is_file()]
        differs = evidence and any(path.read_bytes() != evidence.get(path.name) for path in held)
        if differs and not self.is_export:
            raise InputError(f"{out} holds another run, which this would replace. Change --out.")

    def free_card(self) -> Path:
        for path in (self.folder / name for name in _CARDS):
            if is_untouched_card(path) or not path.exists():
                return path
        raise InputError(f"{self.folder} has {' and '.join(_CARDS)} of your own. Move one of them.")

    def stale(self, has_model_file: bool, has_weights: bool) -> list[str]:
        """What would be loaded, or believed, along with the new export.

        The card of an evaluated model takes no weights away: they may be that very model's.
        """
        names = [name for name in _CARDS if is_untouched_card(self.folder / name)]
        names += [CERTIFICATE, MODEL] * self.is_export
        if has_weights or (has_model_file and self.is_export and (self.folder / MODEL).exists()):
            names += [path.name for pattern in _WEIGHTS for path in self.folder.glob(pattern)]
        return names
