"""Reads the steps of a page of the docs, for a test that follows them."""

import re


def steps_by_heading(text):
    """Each section's fenced blocks, as (language, text) pairs."""
    _, *parts = re.split(r"^## (.*)\n", text, flags=re.MULTILINE)
    sections = {
        heading: re.findall(r"^```(\w+)\n(.*?)^```", body, re.MULTILINE | re.DOTALL)
        for heading, body in zip(parts[::2], parts[1::2], strict=True)
    }
    return {heading: blocks for heading, blocks in sections.items() if blocks}
