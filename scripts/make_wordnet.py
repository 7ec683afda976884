"""Make the bundled corpus from WordNet 3.0, as Debian's `wordnet-base` package installs it.

    python scripts/make_wordnet.py [WORDNET_FOLDER]

Each synset becomes one line, `first lemma: gloss`, in the order of WordNet's data files.
Two of the 117,659 synsets spell the same line as an earlier one, and are left out.
"""

import argparse
import lzma
import re
from pathlib import Path

from boundlm.ingest.sources import BUNDLED
from boundlm.support.files import write_atomically

PARTS_OF_SPEECH = ("noun", "verb", "adj", "adv")
ADJECTIVE_POSITION = re.compile(r"\((a|p|ip)\)$")


def entry(synset: str) -> str:
    fields, _, gloss = synset.partition(" | ")
    lemma = ADJECTIVE_POSITION.sub("", fields.split()[4]).replace("_", " ")
    return f"{lemma}: {gloss.strip()}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Make the bundled corpus from WordNet 3.0.")
    parser.add_argument("folder", nargs="?", type=Path, default=Path("/usr/share/wordnet"))
    folder = parser.parse_args().folder
    files = [(folder / f"data.{part}").read_text("utf-8").splitlines() for part in PARTS_OF_SPEECH]
    # Every data file opens with the licence, on indented and numbered lines.
    licence = [line.strip().partition(" ")[2] for line in files[0] if line.startswith(" ")]
    synsets = (line for lines in files for line in lines if not line.startswith(" "))
    entries = dict.fromkeys(map(entry, synsets))
    content = "".join(f"{line}\n" for line in entries).encode()
    write_atomically(BUNDLED, lzma.compress(content, preset=9 | lzma.PRESET_EXTREME))
    write_atomically(BUNDLED.with_name("LICENSE"), "\n".join(licence) + "\n")
    print(f"{len(entries):,} documents, {BUNDLED.stat().st_size:,} bytes as xz")


if __name__ == "__main__":
    main()
