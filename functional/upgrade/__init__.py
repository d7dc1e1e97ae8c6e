"""From the last release to this checkout."""
