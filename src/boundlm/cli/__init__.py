"""The command line: exit codes and error messages. The commands are in `commands.py`."""

import errno
import os
import sys
import traceback
from collections.abc import Sequence

from boundlm.support.errors import InputError, VerificationError
from boundlm.support.progress import complain


def _fail(code: int, message: str) -> int:
    complain(message)
    return code


def exit_code(arguments: Sequence[str]) -> int:
    from cyclopts import CycloptsError

    from boundlm.cli.commands import command_line
    from boundlm.core.gate import UnmetRequirementError

    try:
        app = command_line(arguments)
        command, bound, _ = app.parse_args(list(arguments), exit_on_error=False, print_error=False)
        command(*bound.args, **bound.kwargs)
    except UnmetRequirementError as error:
        return _fail(1, f"Not met: {error}")
    except VerificationError as error:
        return _fail(1, f"Verification failed. {error}")
    except InputError as error:
        return _fail(2, f"Error: {error}")
    except CycloptsError as error:
        return _fail(2, f"Error: {error} See --help.")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            place = f"The disk that holds {error.filename or 'the output, or TMPDIR,'} is full. "
        advice = "Finished files are intact; once that is mended, --resume continues a run."
        return _fail(2, f"Error: {place}{error.strerror or error}. {advice}")
    except KeyboardInterrupt:
        return _fail(130, "Interrupted. To continue a run, repeat the command with --resume.")
    return 0


def _silence(descriptor: int) -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    if nowhere != descriptor:
        os.dup2(nowhere, descriptor)
        os.close(nowhere)


def main() -> None:
    streams = {1: sys.stdout, 2: sys.stderr}
    # Or the next file to be opened would take a closed stream's number, and its messages.
    for descriptor in [number for number in streams if streams[number] is None]:
        _silence(descriptor)
    try:
        code = exit_code(sys.argv[1:])
    except Exception:  # Python's own exit code, 1, would say that a certificate is false.
        code = _fail(70, f"{traceback.format_exc()}This is a fault in boundlm. Please report it.")
    # After an error the others may be waiting for this process: torchrun ends them when it exits.
    if code == 0 and (torchrun := sys.modules.get("boundlm.predictors.torchrun")):
        torchrun.leave_processes()
    # Python exits with 120 if it cannot flush these.
    for descriptor, stream in streams.items():
        try:
            if stream is not None:
                stream.flush()
        except OSError:
            _silence(descriptor)
    sys.exit(code)
