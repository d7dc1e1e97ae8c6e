"""A connection to OVSDB that follows only the columns that its user reads."""

import collections
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Self

from ovs import stream
from ovsdbapp import exceptions
from ovsdbapp.backend.ovs_idl import connection, idlutils
from ovsdbapp.schema.open_vswitch import impl_idl


class BridgeError(Exception):
    pass


class _Silence(BridgeError):
    pass


class Endpoint(NamedTuple):
    uri: str
    timeout: int
    # For ``ssl:``: the files of the key, the certificate and the authority.
    ssl_files: tuple[str, ...] = ()

    @classmethod
    def of(cls, group: Any, timeout: int) -> Self:
        """From Neutron's [ovs] options."""
        files = group.ssl_key_file, group.ssl_cert_file, group.ssl_ca_cert_file
        return cls(group.ovsdb_connection, timeout, files)


class _Job(NamedTuple):
    commands: Sequence[Any]
    outcome: Future[None]


class Database:
    """Connects on first use, so that OVSDB being away at start-up is only a retry."""

    def __init__(
        self,
        endpoint: Endpoint,
        columns: Mapping[str, list[str]],
        conditions: Mapping[str, list[Any]] | None = None,
        on_change: Callable[[Any], None] = lambda row: None,
    ) -> None:
        """A table with ``conditions`` has only the rows that meet one of them.

        ``on_change`` is given each row that comes, changes or goes, under the lock.
        """
        self._on_change = on_change
        self._conditions = conditions or {}
        self._endpoint = endpoint
        self._columns = columns
        self._connecting = threading.Lock()
        self._connected: Any = None
        self._committing = threading.Lock()
        self._waiting: collections.deque[_Job] = collections.deque()

    @property
    def api(self) -> Any:
        with self._connecting:
            if self._connected is None:
                self._connected = self._connect()
        return self._connected

    def commit(self, commands: Sequence[Any]) -> None:
        """All or none of them. Returns once ovs-vswitchd has acted.

        It goes over all its ports for each transaction, so callers who have to wait
        for one share the next.
        """
        job = _Job(commands, Future())
        self._waiting.append(job)
        with self._committing:
            if not job.outcome.done():
                self._settle(
                    [self._waiting.popleft() for _ in range(len(self._waiting))]
                )
        job.outcome.result()

    def close(self) -> None:
        if self._connected:
            self._connected.ovsdb_connection.stop(self._endpoint.timeout)

    def _settle(self, jobs: Sequence[_Job]) -> None:
        try:
            self._transact([command for job in jobs for command in job.commands])
        except Exception as error:
            for job in jobs:
                if len(jobs) == 1 or isinstance(error, _Silence):
                    job.outcome.set_exception(error)
                else:
                    # One caller's mistake must not fail the others.
                    self._settle([job])
        else:
            for job in jobs:
                job.outcome.set_result(None)

    def _transact(self, commands: Sequence[Any]) -> None:
        try:
            with self.api.transaction(check_error=True, log_errors=False) as batch:
                batch.extend(commands)
        except exceptions.TimeoutException:
            message = f"OVSDB did not answer in {self._endpoint.timeout} s"
            raise _Silence(message) from None
        except (exceptions.OvsdbAppException, RuntimeError) as error:
            raise BridgeError(str(error)) from error

    def _connect(self) -> Any:
        uri, timeout, ssl_files = self._endpoint
        if uri.startswith("ssl:"):
            key, certificate, authority = ssl_files
            stream.Stream.ssl_set_private_key_file(key)
            stream.Stream.ssl_set_certificate_file(certificate)
            stream.Stream.ssl_set_ca_cert_file(authority)
        schema = idlutils.get_schema_helper(uri, "Open_vSwitch")
        for table, columns in self._columns.items():
            schema.register_columns(table, columns)

        class Api(impl_idl.OvsdbIdl):
            # ovsdbapp keeps one connection per class, and Neutron has its own.
            _ovsdb_connection = None

        idl = connection.OvsdbIdl(uri, schema)
        idl.notify = lambda event, row, updates=None: self._on_change(row)
        for table, alternatives in self._conditions.items():
            idl.cond_change(table, alternatives)
        return Api(connection.Connection(idl, timeout))


def refusal(interface: Any) -> str | None:
    """Why an Interface row has no port in the switch."""
    if interface.ofport in ([], [-1]):
        return "".join(interface.error) or "ovs-vswitchd did not answer"
    return None
