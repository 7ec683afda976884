"""The command line: exit codes and error messages. The commands are in `commands.py`."""

import sys
from collections.abc import Sequence

from boundlm.errors import InputError, VerificationError
from boundlm.progress import printable


def _fail(code: int, message: str) -> int:
    print(printable(message), file=sys.stderr)
    return code


def exit_code(arguments: Sequence[str]) -> int:
    from cyclopts import CycloptsError

    from boundlm.cli.commands import app

    try:
        command, bound, _ = app.parse_args(list(arguments), exit_on_error=False, print_error=False)
        command(*bound.args, **bound.kwargs)
    except VerificationError as error:
        return _fail(1, f"Verification failed. {error}")
    except InputError as error:
        return _fail(2, f"Error: {error}")
    except CycloptsError as error:
        return _fail(2, f"Error: {error} See --help.")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        advice = "Finished files are intact; once that is mended, --resume continues a run."
        return _fail(2, f"Error: {place}{error.strerror or error}. {advice}")
    except KeyboardInterrupt:
        return _fail(130, "Interrupted. To continue a run, repeat the command with --resume.")
    return 0


def main() -> None:
    code = exit_code(sys.argv[1:])
    if devices := sys.modules.get("boundlm.devices"):
        devices.leave_processes()
    sys.exit(code)
