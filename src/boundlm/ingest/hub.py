"""A Hugging Face dataset, named `hf:NAME[:CONFIG][@SPLIT]` and streamed."""

from collections.abc import Iterator

from boundlm.errors import InputError
from boundlm.ingest.columns import Row, documents_of
from boundlm.ingest.intake import Document, Intake

PREFIX = "hf:"


def read(name: str, intake: Intake) -> Iterator[Document]:
    return documents_of(enumerate(_rows(name, intake), 1), name, "row", intake)


def _rows(name: str, intake: Intake) -> Iterator[Row]:
    try:
        import datasets
    except ImportError:
        raise InputError(f"Reading {name} needs `pip install 'boundlm[datasets]'`.") from None
    dataset, _, split = name.removeprefix(PREFIX).partition("@")
    dataset, _, config = dataset.partition(":")
    try:
        splits = datasets.load_dataset(dataset, config or None, streaming=True)
        split = split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise ValueError(f"it has no split {split!r}, only {', '.join(splits)}")
        intake.note(f"the dataset's {split} split is read")
        yield from splits[split]
    except Exception as error:  # The library passes on the errors of many others.
        raise InputError(
            f"Cannot read {name}: {error}\nCheck the network and the name, which has the form "
            f"{PREFIX}NAME[:CONFIG][@SPLIT]."
        ) from None
