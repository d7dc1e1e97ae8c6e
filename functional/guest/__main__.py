"""Run a command on Debian's kernel: 6.1, or the series that LINUX names.

python -m functional.guest COMMAND [ARGUMENT...]
"""

import sys

from functional.guest import image, qemu


def main(command):
    if not command:
        return __doc__
    if image.CHOSEN not in image.SERIES:
        return f"LINUX must be one of {', '.join(image.SERIES)}"
    return qemu.run(command)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
