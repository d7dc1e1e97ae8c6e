import ipaddress
import random
import uuid

import testtools
import wcwidth

from l3_route_agent.cli import layout


def random_cell(rng, whole):
    words = []
    for _ in range(rng.choice((0, 1, 1, 2, 12))):
        exact = rng.choice(
            (
                f"{ipaddress.ip_address(rng.getrandbits(32))}/24",
                f"{ipaddress.ip_address(rng.getrandbits(128) | 1 << 127)}/128",
                str(uuid.UUID(int=rng.getrandbits(128))),
                rng.randbytes(6).hex(":"),
                *[None] * 8,
            )
        )
        whole.extend(filter(None, [exact]))
        words.append(exact or rng.choice("xy界") * rng.choice((3, 8, 200)))
    return " ".join(words) or None


class LayoutTest(testtools.TestCase):
    def test_any_table_fits_and_breaks_no_address(self):
        rng = random.Random(0)
        for _ in range(300):
            columns, whole = [f"Column {n}" for n in range(rng.randint(1, 9))], []
            rows = [[random_cell(rng, whole) for _ in columns] for _ in range(3)]
            lines = list(layout.render(columns, rows, 80, rng.sample(columns, 1)))
            self.assertLessEqual(max(map(wcwidth.wcswidth, lines)), 80, lines)
            self.assertLessEqual(set(whole), set(" ".join(lines).split()))
            self.assertNotIn("None", "".join(lines))

    def test_a_name_that_looks_like_an_id_pushes_no_column_out(self):
        row = [str(uuid.uuid4()), f"router-{uuid.uuid4()}", "in sync", "degraded"]
        header, *_ = layout.render(["ID", "Name", "State", "Health"], [row], 80)
        self.assertEqual(["ID", "Name", "State", "Health"], header.split())
