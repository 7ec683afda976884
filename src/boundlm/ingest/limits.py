"""The largest inputs that are accepted. Each is refused before it can exhaust memory."""

MAX_DOCUMENT_CHARACTERS = 2**24
MAX_LINE_CHARACTERS = 2**27
"""Of one row as saved, which has room for escapes and other columns."""
MAX_JSON_CHARACTERS = 2**28
"""Of a JSON file that has to be parsed in one piece."""
MAX_VALUES = 2**22
"""Cells in a row, or values in what is parsed in one piece: each takes up to 200 bytes."""
MAX_DEPTH = 64
"""Lists and objects within each other, in a cell that is read."""
MAX_TURNS = 2048
"""Under a chat template, which writes the conversation anew for each answer."""
MAX_TEMPLATE_SECONDS = 3
MAX_TEMPLATE_BYTES = 10**9
"""Processor time and memory, for a chat template to write one conversation."""
MAX_EXPANSION = 1000
"""Bytes of content per byte of a compressed file, once they exceed `FREE_EXPANSION_BYTES`."""
FREE_EXPANSION_BYTES = 2**25
