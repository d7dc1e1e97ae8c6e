"""What an agent says of its choice of routers, as the server's own SQL reads it."""

import json
import random
import uuid

import sqlalchemy as sa
import testtools

from l3_route_agent.model import route_api
from l3_route_agent.model.choice import Choice
from l3_route_agent.model.parts import Kind
from l3_route_agent.server.routes import view


class ChoiceTest(testtools.TestCase):
    def setUp(self):
        super().setUp()
        self.database = sa.create_engine("sqlite://").connect()
        self.addCleanup(self.database.close)

    def server_sees_it_left(self, said, router_id, kind):
        tables = {
            "agents": ("configurations", json.dumps({route_api.CHOICE_KEY: said})),
            view.routes.name: ("router_id", router_id),
            view._kinds.name: ("ha", kind is Kind.DISTRIBUTED_HA),
        }
        for table, (column, value) in tables.items():
            self.database.exec_driver_sql(f"DROP TABLE IF EXISTS {table}")
            self.database.exec_driver_sql(
                f"CREATE TABLE {table} AS SELECT ? AS {column}", (value,)
            )
        joined = view.routes.join(view._kinds, sa.true()).join(
            view._other_agents, sa.true()
        )
        return self.database.scalar(sa.select(view._leaves_router).select_from(joined))

    def test_the_server_knows_exactly_which_routers_are_left_to_stock(self):
        for seed in range(100):
            chance = random.Random(seed)
            ids = [str(uuid.UUID(int=chance.getrandbits(128))) for _ in range(3)]

            def some(items, chance=chance):
                return {each for each in items if chance.random() < 0.5}

            choice = Choice(some(Kind), some(ids[:2]), some(ids[1:]), seed % 4 == 0)
            before = some(ids)
            kind = chance.choice([Kind.DISTRIBUTED, Kind.DISTRIBUTED_HA])
            ours = [
                i
                for i in ids
                if choice.takes(i, kind, {i}.intersection(before).__len__)
            ]
            said = choice.for_server(ours)
            left = {i for i in ids if self.server_sees_it_left(said, i, kind)}
            self.assertEqual(set(ids) - set(ours), left, f"seed {seed}: {said}")

    def test_long_lists_fit_the_servers_column_and_hide_no_router_that_is_left(self):
        ids = [str(uuid.UUID(int=number << 100)) for number in range(2000)]
        said = Choice(set(Kind), set(), set(ids[1:]), False).for_server(ids[:1])
        self.assertLess(
            len(Choice(set(Kind), set(ids), set(), False).for_server(ids)), 3000
        )
        self.assertTrue(self.server_sees_it_left(said, ids[-1], Kind.DISTRIBUTED))
        self.assertFalse(self.server_sees_it_left(said, ids[0], Kind.DISTRIBUTED))
