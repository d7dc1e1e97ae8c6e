"""Tells when the server has bound an HA router's port as its last role requires."""


class Rebindings:
    """A busy server takes reports of roles minutes late, as a rule in their order.

    Until then it pushes the port with bindings that may look right by chance.
    """

    def __init__(self) -> None:
        self._is_active: bool | None = None
        # For each report that has had no effect yet, whether it binds the port here.
        self._awaited: list[bool] = []

    def expect(self, is_active: bool, had_rival: bool = False) -> None:
        """Takes a report. A node that was active too may have made its own before."""
        for each in [False] * had_rival + [is_active]:
            if each != self._is_active:
                self._is_active = each
                self._awaited.append(each)

    def hear(self, is_bound_here: bool) -> bool:
        """Takes a push of the port. Returns whether no rebinding is still to come."""
        if self._awaited[:1] == [is_bound_here]:
            del self._awaited[0]
        return not self._awaited and is_bound_here == self._is_active
