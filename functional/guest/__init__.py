"""Debian's kernel under QEMU, with no network card and no KVM."""
