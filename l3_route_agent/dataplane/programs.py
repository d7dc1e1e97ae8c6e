"""Runs nft, iptables and ovs-ofctl in the current namespace."""

import subprocess

_TIMEOUT_SECONDS = 120


class ProgramError(RuntimeError):
    """Neutron's extensions expect that class when a program fails."""


def run(*command: str, text: str = "") -> str:
    try:
        result = subprocess.run(
            command,
            input=text,
            capture_output=True,
            errors="backslashreplace",
            timeout=_TIMEOUT_SECONDS,
        )
    except FileNotFoundError:
        raise ProgramError(f"{command[0]} is not installed, or not on PATH") from None
    except subprocess.TimeoutExpired:
        raise ProgramError(f"{command[0]} did not finish") from None
    if result.returncode:
        # The lines after the first repeat the input, which can be huge.
        first_line = result.stderr.strip().partition("\n")[0]
        raise ProgramError(f"{command[0]} failed ({result.returncode}): {first_line}")
    return result.stdout
