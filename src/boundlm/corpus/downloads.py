"""A tokenizer's or a model's files from the Hugging Face Hub."""

from contextlib import suppress
from pathlib import Path

from boundlm.support.errors import InputError
from boundlm.support.progress import unlogged


def download(name: str, *files: str, revision: str | None = None) -> Path | None:
    """The first of `files` that the repository has. None only if it is known to have none."""
    from huggingface_hub import errors, hf_hub_download

    failure = None
    for file in files:
        try:
            return Path(hf_hub_download(name, file, revision=revision))
        except errors.RemoteEntryNotFoundError:
            continue
        except errors.LocalEntryNotFoundError as error:
            if not _is_absent(name, file, revision, error):
                failure = f"Cannot download {file} of {name!r}: check the name and the network"
            continue  # Offline, the cache may hold a later one.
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
            failure = f"The download of {name} broke off ({type(error).__name__}): try again"
        break
    if failure:
        raise InputError(f"{failure}, or give the folder of a local copy.")
    return None


def _is_absent(name: str, file: str, revision: str | None, error: Exception) -> bool:
    """A mirror says so by a bare 404. Offline, the cache may know it."""
    import huggingface_hub as hub

    is_denied = getattr(getattr(error.__cause__, "response", None), "status_code", None) == 404
    if is_denied:
        # This fetches only the listing, which the cache then keeps for work offline.
        with suppress(Exception), unlogged(), hub.utils.disable_progress_bars():
            hub.snapshot_download(name, revision=revision, ignore_patterns="*")
    with suppress(hub.errors.CachedRepoTreeNotFoundError):
        return all(each.path != file for each in hub.get_cached_repo_tree(name, revision=revision))
    return is_denied or hub.try_to_load_from_cache(name, file, revision=revision) is not None
