"""The server's database, for what its API would be too slow to do or show."""

import contextlib

import pymysql

from functional.sandbox import config


@contextlib.contextmanager
def cursor():
    socket = str(config.DATABASE_SOCKET)
    with (
        pymysql.connect(
            unix_socket=socket, database="neutron", autocommit=True
        ) as link,
        link.cursor() as opened,
    ):
        yield opened
