"""A tokenizer's or a model's files from the Hugging Face Hub."""

from pathlib import Path

from boundlm.support.errors import InputError


class Unreachable(InputError):
    """Offline, the cache cannot tell a file that is absent from one never fetched."""


def download(name: str, *files: str, revision: str | None = None) -> Path | None:
    """The first of `files` that the repository has."""
    from huggingface_hub import errors, hf_hub_download

    unreachable = False
    for file in files:
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.LocalEntryNotFoundError:
            # Offline, the cache may still hold a later one.
            unreachable = True
        except errors.RevisionNotFoundError:
            raise InputError(
                f"{name} has no revision {revision} on Hugging Face. "
                "Give the folder of a local copy."
            ) from None
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            raise InputError(
                f"{name!r} is neither a folder nor a model that Hugging Face lets you download. "
                "Check the name; for a private or gated model, run `hf auth login`."
            ) from None
        except Exception as error:  # Its HTTP and Xet clients share no narrower type.
            raise InputError(
                f"The download of {file} from {name} broke off ({type(error).__name__}). "
                "Check the network and the free disk space, and try again."
            ) from None
    if unreachable:
        raise Unreachable(
            f"Cannot download {name!r}: check its name and the network, "
            "or give the folder of a local copy."
        )
    return None
