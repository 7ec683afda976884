"""The largest inputs that are accepted. Each is refused before it can exhaust memory."""

MAX_DOCUMENT_TOKENS = 2**24
MAX_DOCUMENT_CHARACTERS = 2**24
MAX_LINE_CHARACTERS = 2**27
"""Of one row as saved, which has room for escapes and other columns."""
MAX_JSON_CHARACTERS = 2**28
"""Of a JSON file that has to be parsed in one piece."""
MAX_LABELS = 4096
