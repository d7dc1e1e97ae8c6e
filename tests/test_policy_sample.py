"""The command that docs/route-api.md gives for the policy sample."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import fixtures
import testtools
import yaml

from l3_route_agent.server import policies

MANUAL = Path(__file__).parents[1] / "docs/route-api.md"


class PolicySampleTest(testtools.TestCase):
    def test_it_writes_every_rule_with_its_default(self):
        (command,) = re.findall(r"^oslopolicy-.*", MANUAL.read_text(), re.MULTILINE)
        program, *arguments = shlex.split(command)
        folder = Path(self.useFixture(fixtures.TempDir()).path)
        subprocess.run(
            [Path(sys.prefix, "bin", program), *arguments], cwd=folder, check=True
        )
        (sample,) = folder.iterdir()
        self.assertEqual(
            {rule.name: rule.check_str for rule in policies.list_rules()},
            yaml.safe_load(sample.read_text().replace('\n#"', '\n"')),
        )
