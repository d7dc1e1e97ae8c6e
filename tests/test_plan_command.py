import json
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools

from tests import payloads

SAMPLE = Path(__file__).with_name("legacy-router.json")


class PlanCommandTest(testtools.TestCase):
    def plan(self, content):
        path = Path(self.useFixture(fixtures.TempDir()).path, "router.json")
        path.write_bytes(
            content if isinstance(content, bytes) else json.dumps(content).encode()
        )
        command = [Path(sys.executable).with_name("l3-route-agent"), "plan", path]
        columns = ["-f", "value", "-c", "Kind", "-c", "Object"]
        return subprocess.run(
            command + columns, capture_output=True, text=True, timeout=60
        )

    def test_files_as_people_save_them(self):
        text = SAMPLE.read_text()
        clean = self.plan(text.encode()).stdout
        self.assertIn("route 10.9.0.0/24 via 10.0.0.222\n", clean)
        self.assertIn("nftables floating_to_fixed 198.18.1.219 : 10.0.0.222\n", clean)
        loud = text.replace("fa:16:3e:f6", "FA:16:3E:F6").replace(
            "3a6333c3", "3A6333C3"
        )
        for content in (
            text.replace("\n", "\r\n").encode("utf-8-sig"),
            text.encode("utf-16"),
            f"[{loud}]".encode(),
        ):
            self.assertEqual(clean, self.plan(content).stdout)

    def test_each_fault_is_one_line_that_names_its_cause(self):
        for content, cause in (
            (b"", "is not JSON"),
            (b"{'id': 1}", "line 1 column 2"),
            (b"[" * 100_000, "is not JSON"),
            ({"router": {}}, "id is missing"),
            (payloads.router(ha=True), "lacks _ha_interface"),
            (
                payloads.router(external_gateway_info={"network_id": "n"}),
                "lacks gw_port",
            ),
        ):
            result = self.plan(content)
            self.assertEqual(
                (1, 1),
                (result.returncode, len(result.stderr.splitlines())),
                result.stderr,
            )
            self.assertIn(cause, result.stderr)

    def test_one_bad_router_or_route_fails_alone_and_its_text_stays_text(self):
        good = payloads.router(
            payloads.port(1, "10.1.0.1/24"), routes=["\x1b[2J\nforged"]
        )
        result = self.plan([{"id": "\x1b[2J"}, good])
        self.assertEqual(1, result.returncode)
        self.assertIn("address 10.1.0.1/24", result.stdout)
        self.assertIn("left out route '\\x1b[2J\\nforged'", result.stdout)
        self.assertNotIn("\x1b", result.stdout + result.stderr)
