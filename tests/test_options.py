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
    def read(self, text):
        path = Path(self.useFixture(fixtures.TempDir()).path, "l3_agent.ini")
        path.write_text(text)
        conf = cfg.ConfigOpts()
        options.register(conf)
        conf([f"--config-file={path}"])
        return options.set_slips_aside(conf), conf.l3_route_agent

    def included(self, value):
        slips, ours = self.read(f"[L3_Route_Agent]\r\ninclude_routers = {value}\r\n")
        self.assertEqual([], slips)
        return ours.include_routers

    def test_ids_as_people_type_them(self):
        for value in (
            f"{FIRST},{SECOND}",
            f"{FIRST.upper()} , '{SECOND}',",
            f"{FIRST},\n  {SECOND}",
        ):
            self.assertEqual([FIRST, SECOND], self.included(value))

    def test_a_bad_value_gets_a_plain_message_and_the_default(self):
        defaults = {option.name: option.default for option in options.OPTIONS}
        for name, value, message in (
            ("include_routers", "router1", "'router1' is not a router id"),
            ("nexthop_dead_after", "", "is empty"),
            ("nexthop_dead_after", "nan", "is not a number"),
            ("nexthop_dead_after", "0.001", "at least 0.1"),
            ("nexthop_rejoin_after", "inf", "less than or equal to 86400"),
            ("nexthop_rejoin_after", "-1", "greater than or equal to 0"),
            ("ecmp_idle_timer", "", "is empty"),
            ("ecmp_idle_timer", "$nothing", "is not valid"),
            ("metrics_port", "1e9", "1e9"),
            ("resilient_ecmp", "", "boolean"),
        ):
            (slip,), ours = self.read(f"[l3_route_agent]\n{name} = {value}\n")
            self.assertIn(name, slip)
            self.assertIn(message, slip)
            self.assertEqual(defaults[name], ours[name])

    def test_a_mistyped_or_misplaced_key_is_named(self):
        for section, key, message in (
            ("l3_route_agent", "include_router", "the nearest is include_routers"),
            ("l3_route_agent", "Exclude-Routers", "the nearest is exclude_routers"),
            ("l3-route-agent", "include_routers", "belongs in [l3_route_agent]"),
            ("agent", "router_kinds", "is in [agent]"),
        ):
            (slip,), _ = self.read(f"[{section}]\n{key} = {FIRST}\n")
            self.assertIn(message, slip)

    def test_the_sample_is_up_to_date(self):
        conf = cfg.ConfigOpts()
        generator.register_cli_opts(conf)
        conf([f"--config-file={ETC / 'oslo-config-generator.conf'}"])
        generated = io.StringIO()
        generator.generate(conf, generated)
        self.assertEqual(
            generated.getvalue(), (ETC / "l3_route_agent.ini.sample").read_text()
        )
