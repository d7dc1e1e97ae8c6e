import io
from pathlib import Path

import fixtures
import testtools
from oslo_config import cfg, generator

from l3_route_agent import options

ETC = Path(__file__).parents[1] / "etc"
FIRST = "33ff5a8b-796e-45ed-8be7-cae4c7a817e0"
SECOND = "3a6333c3-f6aa-4967-82ae-df78c15fd68e"


class OptionsTest(testtools.TestCase):
    def included(self, value):
        path = Path(self.useFixture(fixtures.TempDir()).path, "l3_agent.ini")
        path.write_text(f"[l3_route_agent]\r\ninclude_routers = {value}\r\n")
        conf = cfg.ConfigOpts()
        options.register(conf)
        conf([f"--config-file={path}"])
        return conf.l3_route_agent.include_routers

    def test_ids_as_people_type_them(self):
        for value in (
            f"{FIRST},{SECOND}",
            f"{FIRST.upper()} , '{SECOND}',",
            f"{FIRST},\n  {SECOND}",
        ):
            self.assertEqual([FIRST, SECOND], self.included(value))

    def test_a_name_in_place_of_an_id_is_refused(self):
        error = self.assertRaises(cfg.ConfigFileValueError, self.included, "router1")
        self.assertIn("'router1' is not a router id", str(error))

    def test_the_sample_is_up_to_date(self):
        conf = cfg.ConfigOpts()
        generator.register_cli_opts(conf)
        conf([f"--config-file={ETC / 'oslo-config-generator.conf'}"])
        generated = io.StringIO()
        generator.generate(conf, generated)
        self.assertEqual(
            generated.getvalue(), (ETC / "l3_route_agent.ini.sample").read_text()
        )
