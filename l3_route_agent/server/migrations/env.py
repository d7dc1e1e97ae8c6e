"""Connects Alembic to Neutron's database, with a version table of our own."""

from alembic import context
from oslo_db.sqlalchemy import engines

VERSION_TABLE = "alembic_version_l3_route_agent"


def migrate() -> None:
    # neutron-db-manage adds this attribute.
    database = vars(context.config)["neutron_config"].database
    if context.is_offline_mode():
        context.configure(
            url=database.connection or None,
            dialect_name=database.engine or None,
            version_table=VERSION_TABLE,
        )
        with context.begin_transaction():
            context.run_migrations()
        return
    engine = engines.create_engine(database.connection)
    try:
        with engine.begin() as connection:
            context.configure(connection=connection, version_table=VERSION_TABLE)
            context.run_migrations()
    finally:
        engine.dispose()


migrate()
