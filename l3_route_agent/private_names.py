"""Uses another project's private names, and checks that they still fit our calls."""

import functools
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

F = TypeVar("F")


class Attribute:
    """One that the class ``owner`` gives its objects."""

    def __init__(self, owner: str, name: str) -> None:
        self.owner, self.name = owner, name

    def find_owner(self) -> Any:
        return pkgutil.resolve_name(self.owner)

    def get(self, target: Any) -> Any:
        return getattr(target, self.name)

    def set(self, target: Any, value: Any) -> None:
        setattr(target, self.name, value)

    def override(self, member: F) -> F:
        """Decorates a member of a subclass, which then has Neutron's name too."""
        return cast(F, _Override(self.name, member))

    def mismatch(self, owner: type) -> str | None:
        members = (each for base in owner.__mro__ for each in vars(base).values())
        functions = map(inspect.unwrap, filter(inspect.isfunction, members))
        is_used = any(self.name in each.__code__.co_names for each in functions)
        return None if is_used else "is gone"


class Method(Attribute):
    """``parameters`` are those that are passed to it, by us or by Neutron.

    They are None for one whose arguments we only pass on. ``owner`` may be a module.
    """

    def __init__(self, owner: str, name: str, parameters: str | None = "") -> None:
        super().__init__(owner, name)
        self._parameters = None if parameters is None else parameters.split()

    def __call__(self, target: Any, *arguments: Any) -> Any:
        return self.get(target)(*arguments)

    def patch(self, target: Any, wrap: Callable[[Any], Callable[..., Any]]) -> None:
        """``wrap`` gets the method, and returns what takes its place."""
        self.set(target, wrap(self.get(target)))

    def wrap(self, wrapper: Callable[..., Any]) -> None:
        """Patches the class. ``wrapper`` gets the bound method, and its arguments."""
        owner = self.find_owner()
        stock = self.get(owner)

        @functools.wraps(stock)
        def wrapped(target: Any, *arguments: Any, **named: Any) -> Any:
            return wrapper(functools.partial(stock, target), *arguments, **named)

        self.set(owner, wrapped)

    def mismatch(self, owner: type) -> str | None:
        if not hasattr(owner, self.name):
            return "is gone"
        if self._parameters is None:
            return None
        target = [] if inspect.ismodule(owner) else ["self"]
        try:
            inspect.signature(self.get(owner)).bind(*target, *self._parameters)
        except TypeError:
            return f"no longer takes ({', '.join(self._parameters)})"
        return None


class _Override:
    def __init__(self, name: str, member: object) -> None:
        self._name, self._member = name, member

    def __set_name__(self, subclass: type, own_name: str) -> None:
        for name in (own_name, self._name):
            setattr(subclass, name, self._member)


def among(values: Iterable[object]) -> Iterator[Attribute]:
    """Within tuples too."""
    for value in values:
        if isinstance(value, Attribute):
            yield value
        elif isinstance(value, tuple):
            yield from among(value)


def mismatches(members: Iterable[Attribute]) -> Iterator[str]:
    for member in members:
        try:
            finding = member.mismatch(member.find_owner())
        except (ImportError, AttributeError) as error:
            finding = f"cannot be found ({error})"
        if finding:
            yield f"{member.owner.rpartition(':')[2]}.{member.name} {finding}"
