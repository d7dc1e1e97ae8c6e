"""The service plugins' migrations, against their models."""

from alembic import autogenerate, migration
from neutron.db.migration.models import head
from oslo_db.sqlalchemy import engines

from functional.sandbox import config, services
from functional.stack import base
from l3_route_agent.server.automatic.models import AutoFloatingIp, AutoFloatingNetwork
from l3_route_agent.server.deferred.models import UnfinishedRouter
from l3_route_agent.server.routes.models import RouteReport, StaticRoute

MODELS = AutoFloatingIp, AutoFloatingNetwork, RouteReport, StaticRoute, UnfinishedRouter


class MigrationTest(base.StackTestCase):
    def test_the_migrated_database_equals_the_models(self):
        tables = {model.__tablename__: model.__table__ for model in MODELS}
        options = {
            "compare_type": True,
            "compare_server_default": True,
            "include_object": lambda _object, name, kind, *_: (
                kind != "table" or name in tables
            ),
        }
        engine = engines.create_engine(config.DATABASE_URL)
        self.addCleanup(engine.dispose)
        with engine.connect() as connection:
            context = migration.MigrationContext.configure(connection, opts=options)
            differences = autogenerate.compare_metadata(context, head.get_metadata())
        self.assertEqual([], differences)
        # Alembic does not compare these.
        for name, table in tables.items():
            keys = services.sql(f"SHOW KEYS FROM {name} WHERE Key_name = 'PRIMARY'")
            self.assertEqual(table.primary_key.columns.keys(), [k[4] for k in keys])
