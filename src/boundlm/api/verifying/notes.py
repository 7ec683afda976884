"""What a verifier must be told about where each pinned thing came from."""

import re
from contextlib import suppress

from boundlm.core.certificate.assumptions import Warned, called
from boundlm.core.certificate.verification import wrong
from boundlm.support.errors import InputError
from boundlm.support.local_copies import is_local


class Notes:
    """`unchecked` is what could not be confirmed, and `warnings` what is in doubt."""

    def __init__(self) -> None:
        self.unchecked, self.warnings = list[str](), list[Warned]()

    def chosen_tokenizer(self, name: str) -> None:
        said = f"The author chose the tokenizer {called(name)}. To vouch for it, give it"
        self.warnings.append(Warned("other-tokenizer", f"{said} with --tokenizer"))

    def opened(self, kind: str, name: str, revision: str | None, is_given: bool) -> None:
        if is_given and not is_local(name):
            self.unchecked.append(
                f"That the local copy is the public {called(name)}: it has the hash that the "
                "author gave, but was not tied to that name. To check it, verify without the copy."
            )
        elif is_local(name) and not is_given:
            said = f"The {kind} {called(name)} was found on this machine by its hash"
            self.warnings.append(Warned(f"local-{kind}", f"{said}. To vouch for it, give --{kind}"))
        elif revision is not None and revision != _current_revision(name):
            # The author chose it. It may be an untrained one, or a stranger's proposal.
            if not re.fullmatch("[0-9a-f]{40}", revision):
                raise wrong("a revision is not a commit")
            said = f"{called(name, revision)} is not the current one of its main branch"
            self.warnings.append(Warned("other-revision", f"{said}. Look at its history"))


def _current_revision(name: str) -> str | None:
    from boundlm.corpus.downloads import download

    with suppress(InputError):
        if path := download(name, "config.json", "adapter_config.json", "tokenizer.json"):
            return path.parent.name
    return None
