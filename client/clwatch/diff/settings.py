"""How the settings of two builds differ, in words."""

from collections.abc import Mapping


def settings(defines: Mapping[str, str], options: str, compiler: str) -> dict[str, str]:
    """What shapes a build beside its files, by a name that `differing` can put in a sentence."""
    return {**defines, "the option string": options and repr(options), "the compiler": compiler}


def differing(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[str, ...]:
    def said(side: Mapping[str, str], name: str) -> str:
        return side.get(name, "not defined") or "empty"

    names = (name for name in {**old, **new} if old.get(name) != new.get(name))
    return tuple(f"{name} was {said(old, name)}, and is {said(new, name)}" for name in names)
