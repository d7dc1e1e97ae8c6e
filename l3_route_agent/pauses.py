"""Which routers an operator has paused repair for: an empty file each."""

import os
from pathlib import Path


class Pauses:
    def __init__(self, state_path: str) -> None:
        self.folder = Path(state_path, "l3_route_agent", "paused")

    def prepare(self) -> None:
        """The agent makes the folder, so that it can remove what root puts there."""
        self.folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder.mkdir(mode=0o700, exist_ok=True)

    def __contains__(self, router_id: str) -> bool:
        return os.path.lexists(self.folder / router_id)

    def add(self, router_id: str) -> None:
        flags = os.O_RDONLY | os.O_CREAT | os.O_NOFOLLOW
        os.close(os.open(self.folder / router_id, flags, 0o600))

    def discard(self, router_id: str) -> None:
        (self.folder / router_id).unlink(missing_ok=True)
