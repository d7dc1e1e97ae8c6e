"""Sends changes to the daemon in one call, and notes what became of each."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from l3_route_agent.agent.result import Outcome
from l3_route_agent.model.kernel import Route
from l3_route_agent.model.router import Problem
from l3_route_agent.plan.routes import RouteChange

T = TypeVar("T")
Entrypoint = Callable[[str, Sequence[T]], Mapping[int, str]]


def send(call: Entrypoint[T], namespace: str, changes: Sequence[T]) -> dict[T, str]:
    """Returns the cause for each change that was refused."""
    causes = call(namespace, changes) if changes else {}
    return {changes[position]: cause for position, cause in causes.items()}


def write(
    call: Entrypoint[T], namespace: str, changes: Sequence[T], outcome: Outcome
) -> dict[T, str]:
    """Like ``send``, and notes each change as written or as a problem."""
    refused = send(call, namespace, changes)
    outcome.written += accepted(changes, refused)
    outcome.problems += problems(refused)
    return refused


def accepted(changes: Sequence[T], refused: Container[T]) -> Sequence[T]:
    return [each for each in changes if each not in refused] if refused else changes


def problems(refused: Mapping[Any, str]) -> list[Problem]:
    return [refusal(str(each), cause) for each, cause in refused.items()]


def refusal(subject: str, cause: str) -> Problem:
    return Problem(subject, f"refused: {cause}")


class LastRoutes:
    """Tells a repair from a change that our own reasons ask for, such as health."""

    def __init__(self) -> None:
        self._left_in_kernel: set[Route] = set()

    def note(
        self,
        wanted: Iterable[Route],
        changes: Sequence[RouteChange],
        refused: Mapping[RouteChange, str],
        outcome: Outcome,
    ) -> None:
        outcome.written += (
            each
            for each in accepted(changes, refused)
            if each.install == (each.route in self._left_in_kernel)
        )
        outcome.problems += problems(refused)
        outcome.rerouted |= bool(changes)
        self._left_in_kernel = set(wanted)
