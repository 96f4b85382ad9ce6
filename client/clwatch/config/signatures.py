"""Finds each argument's value in a step's `args`, whose keys are names or positions. Pure."""

from collections.abc import Iterator
from fnmatch import fnmatchcase

from msgspec.structs import replace

from clwatch.config.cases import MisfitError
from clwatch.protocol.errors import suggest
from clwatch.protocol.launch import Data, Runs, Step, Value
from clwatch.protocol.report import Argument


def matched(
    runs: Runs, step: Step, signature: tuple[Argument, ...] | None
) -> Iterator[tuple[Argument, str, Value | None]]:
    """Each argument with its key and its value. Without a signature, the values say what kind each is."""
    if signature is None:
        signature = _implied(runs, step)
    places = [str(position) for position in range(len(signature))]
    known = [argument.name or place for argument, place in zip(signature, places, strict=True)]
    if stray := [key for key in step.args if key not in known and key not in places]:
        hint = suggest(stray[0], known) or f"; it takes {', '.join(known) or 'none'}"
        raise MisfitError(f"{step.kernel} has no argument {stray[0]}{hint}")
    for argument, name, place in zip(signature, known, places, strict=True):
        if name != place and name in step.args and place in step.args:
            raise MisfitError(f"`args` gives {name} twice: it is also argument {place}")
        yield replace(argument, name=name), *_found(runs, step, name, place)


def _found(runs: Runs, step: Step, name: str, place: str) -> tuple[str, Value | None]:
    """The step's own value, else the program's, else that of the last glob that matches."""
    for args in (step.args, runs.args):
        for key in (name, place):
            if key in args:
                return key, args[key]
    return name, next((value for glob, value in reversed(runs.args.items()) if fnmatchcase(name, glob)), None)


def _implied(runs: Runs, step: Step) -> tuple[Argument, ...]:
    places = [str(position) for position in range(len(step.args))]
    if step.args.keys() != set(places):
        raise MisfitError(
            f"this build does not describe the arguments of {step.kernel}; "
            "give each by its position, from `args.0` on"
        )
    return tuple(_argument(place, step.args[place], runs) for place in places)


def _argument(place: str, value: Value, runs: Runs) -> Argument:
    """With no type's name, unless it is an image or a sampler."""
    data = runs.buffers.get(value) if isinstance(value, str) else value
    if not isinstance(data, Data):
        return Argument(place, "", "private")
    if data.size or data.channels or data.format:
        image = "image1d_buffer_t" if data.buffer else f"image{len(data.size or (0, 0))}d_t"
        return Argument(place, data.type or image, "global", "read_write")
    if data.addressing or data.filter or data.normalized:
        return Argument(place, "sampler_t", "private")
    if isinstance(value, str) or data.buffer or data.file or data.null or data.count or data.values:
        return Argument(place, "", "global")
    return Argument(place, "", "private" if data.byte_count is None else "local")
