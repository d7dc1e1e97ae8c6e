"""The server's database, for what its API would be too slow to do or show."""

import contextlib

import pymysql

from functional.sandbox import config


def connect(name="neutron", autocommit=True):
    socket = str(config.DATABASE_SOCKET)
    return pymysql.connect(
        unix_socket=socket, user="root", database=name, autocommit=autocommit
    )


@contextlib.contextmanager
def cursor(name="neutron"):
    with connect(name) as connection, connection.cursor() as opened:
        yield opened
