"""Has systemd run ``gateway setup`` at each boot. It reads these files only then."""

import importlib.resources
from collections.abc import Sequence
from pathlib import Path

from neutron_lib.utils import file

from l3_route_agent.model.uplink import GatewayError

UNIT = "l3-route-agent-gateway.service"
_FOLDER = Path("/etc/systemd/system")
_UNIT_FILE = _FOLDER / UNIT
_COMMAND_FILE = _FOLDER / f"{UNIT}.d" / "command.conf"
_LINK = _FOLDER / "multi-user.target.wants" / UNIT
_DELAY_FILE = _FOLDER / "ovs-vswitchd.service.d" / "l3-route-agent-gateway.conf"
# OVS 3.1.0 counts no usable processor in a boot's first ten seconds. A small host then
# gets no handler thread, and the ports that are added meanwhile forward nothing.
_DELAY = (
    "[Service]\nExecStartPre=/bin/sh -c "
    "'until [ $$(cut -d. -f1 /proc/uptime) -ge 10 ]; do sleep 1; done'\n"
)
# It exists exactly where systemd has booted the system.
_SIGN_OF_SYSTEMD = Path("/run/systemd/system")
_OTHER_WAY = (
    "Have each boot run `gateway setup` once the network is configured, and then give "
    "--boot-is-arranged"
)


def has_systemd() -> bool:
    return _SIGN_OF_SYSTEMD.is_dir()


def check() -> None:
    if not has_systemd():
        raise GatewayError(
            "systemd does not run here, and a reboot would cut the host off. "
            + _OTHER_WAY
        )
    if _UNIT_FILE.is_char_device():
        raise GatewayError(
            f"{UNIT} is masked, and a reboot would cut the host off; unmask it"
        )


def arrange(command: Sequence[str]) -> None:
    """A unit file that the operator has installed stays, with our command over it."""
    try:
        if not _UNIT_FILE.exists():
            _write(_UNIT_FILE, _shipped_unit())
        words = " ".join(map(_quoted, command))
        _write(_COMMAND_FILE, f"[Service]\nExecStart=\nExecStart={words}\n")
        _write(_DELAY_FILE, _DELAY)
        _LINK.parent.mkdir(exist_ok=True)
        if not _LINK.exists():
            _LINK.unlink(missing_ok=True)
            _LINK.symlink_to(_UNIT_FILE)
    except OSError as error:
        raise GatewayError(f"cannot enable {UNIT} ({error}). {_OTHER_WAY}") from error


def withdraw() -> bool:
    """Undoes ``arrange``. Returns whether there was anything to undo."""
    if not (has_systemd() and _COMMAND_FILE.exists()):
        return False
    _LINK.unlink(missing_ok=True)
    _remove(_DELAY_FILE)
    _remove(_COMMAND_FILE)
    if _UNIT_FILE.is_file() and _UNIT_FILE.read_text() == _shipped_unit():
        _UNIT_FILE.unlink()
    return True


def _shipped_unit() -> str:
    return importlib.resources.files(__package__).joinpath(UNIT).read_text()


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(exist_ok=True)
    file.replace_file(str(path), text)


def _remove(path: Path) -> None:
    """With its folder, unless the operator has a file there."""
    if path.exists():
        path.unlink()
        if not any(path.parent.iterdir()):
            path.parent.rmdir()


def _quoted(word: str) -> str:
    """As systemd reads a command line, where % and $ begin substitutions."""
    escapes = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%", "$": "$$"}
    return '"' + word.translate(str.maketrans(escapes)) + '"'
