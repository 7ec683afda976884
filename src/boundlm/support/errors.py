"""The errors that boundlm raises on purpose. Each message names the cause and the remedy."""


class BoundlmError(Exception):
    """The base of every error below."""


class InputError(BoundlmError, ValueError):
    """A file, name or option cannot be used. The command line exits with 2."""


class VerificationError(BoundlmError):
    """A certificate does not follow from its model file and corpus. The command exits with 1."""


class UnsoundModelError(InputError):
    """A model that no certificate may be about. One that `verify` meets fails verification."""
