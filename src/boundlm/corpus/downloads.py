"""A tokenizer's or a model's files from the Hugging Face Hub."""

from pathlib import Path

from boundlm.support.errors import InputError


def download(name: str, *files: str, revision: str | None = None) -> Path | None:
    """The first of `files` that the repository has. None only if it is known to have none."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    failure = None
    for file in files:
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.LocalEntryNotFoundError:
            # Offline, the cache may know that the file is absent, or hold a later one.
            if try_to_load_from_cache(name, file, revision=revision) is None:
                failure = f"Cannot download {file} of {name!r}: check the name and the network"
            continue
        except errors.GatedRepoError:
            failure = f"{name} is gated: accept its terms on its Hub page and run `hf auth login`"
        except errors.RevisionNotFoundError:
            failure = f"{name} has no revision {revision} on Hugging Face: name another"
        except (errors.RepositoryNotFoundError, errors.HFValidationError):
            failure = (
                f"{name!r} is neither a folder nor a model that Hugging Face lets you download. "
                "Check the name, run `hf auth login` if the model is private"
            )
        except Exception as error:  # Its HTTP and Xet clients share no narrower type.
            failure = (
                f"The download of {file} from {name} broke off ({type(error).__name__}): "
                "check the network and the free disk space"
            )
        break
    if failure:
        raise InputError(f"{failure}, or give the folder of a local copy.")
    return None
