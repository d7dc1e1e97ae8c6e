"""The lock that Neutron's extensions take to change a namespace."""

from typing import Any

from oslo_concurrency import lockutils

Busy = lockutils.AcquireLockFailedException


def namespace_lock(namespace: str, blocking: bool = True) -> Any:
    """It is not re-entrant. Without ``blocking``, entering it may raise Busy.

    A router's qrouter namespace is locked before its others, never after.
    """
    return lockutils.lock(
        f"router-lock-ns-{namespace}", do_log=False, blocking=blocking
    )
