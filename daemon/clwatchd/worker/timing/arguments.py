"""Fits a launch's `args` to a kernel's signature. Nothing is put on the device yet."""

from dataclasses import dataclass

from msgspec.structs import replace

from clwatch.config.cases import LaunchError, MisfitError, Names, positive
from clwatch.languages import cltypes
from clwatch.protocol.errors import suggest
from clwatch.protocol.launch import Data, Step, Value
from clwatch.protocol.report import Argument
from clwatchd.worker.device import Local, Sampler
from clwatchd.worker.timing import contents, images
from clwatchd.worker.timing.contents import Content, check_keys, worked_out
from clwatchd.worker.timing.layouts import is_struct
from clwatchd.worker.timing.loaded_build import LoadedBuild
from clwatchd.worker.timing.problems import ImpossibleError

_EXPECTED = {
    "value": "a number, arithmetic, a list, or { fields = { ... } } for a struct",
    "buffer": '{ count = ... }, { file = "....npy" }, { null = true }, or the name of one of `buffers`',
    "local": "{ count = ... }",
    "image": '{ size = [...] }, { file = "....npy" }, or the name of one of `buffers`',
    "sampler": '{ addressing = "clamp_to_edge", filter = "nearest" }',
}


@dataclass(frozen=True)
class Shared:
    """A buffer or an image, by its name in the launch."""

    name: str


Given = bytes | Local | Sampler | Shared | None


class Arguments:
    """The arguments of all steps of one launch, which may share buffers."""

    def __init__(self, build: LoadedBuild) -> None:
        self._build = build
        self.buffers: dict[str, tuple[Content, images.ImageLayout | None]] = {}

    def of(self, step: Step, names: Names, prefix: str) -> dict[Argument, Given]:
        """`prefix` comes before the names of buffers that are described in place."""
        signature = self._build.figures(step.kernel).arguments
        if signature is None:
            raise MisfitError(f"this build does not describe the arguments of {step.kernel}")
        known = [argument.name for argument in signature]
        if stray := [name for name in step.args if name not in known]:
            hint = suggest(stray[0], known) or f"; it takes {', '.join(known) or 'none'}"
            raise MisfitError(f"{step.kernel} has no argument {stray[0]}{hint}")
        given = {}
        for argument in signature:
            try:
                value = self._build.runs.argument(step, argument.name)
                given[argument] = self._given(argument, value, names, prefix)
            except LaunchError as error:
                whose = f" of {step.kernel}" * bool(prefix)
                raise type(error)(f"argument `{cltypes.declaration(argument)}`{whose}: {error}") from None
        return given

    def _given(self, argument: Argument, value: Value | None, names: Names, prefix: str) -> Given:
        kind, element = cltypes.kind(argument), cltypes.element(argument)
        if value is None:
            raise MisfitError(f"it is missing from `args`; expected {_EXPECTED[kind]}")
        if kind == "value":
            data = value if isinstance(value, Data) else Data()
            check_keys(data, contents.KEYS)
            layout = self._build.type(data.type or element, value)
            if not layout.itemsize or (is_struct(layout) and not isinstance(value, Data)):
                raise MisfitError(f"expected {{ fields = {{ ... }} }} for a struct, found {value!r}")
            content = Content(argument.name, layout, 1, worked_out(value, names), self._build.files, True)
            return next(content.chunks()).tobytes()
        if kind in ("buffer", "image"):
            return self._shared(argument, value, names, prefix)
        if not isinstance(value, Data):
            raise MisfitError(f"expected {_EXPECTED[kind]}, found {value!r}")
        if kind == "sampler":
            check_keys(value, ("addressing", "filter", "normalized"))
            return Sampler(value.normalized, value.addressing or "clamp_to_edge", value.filter or "nearest")
        check_keys(value, ("count", "type"))
        if value.count is None:
            raise MisfitError(f"expected {_EXPECTED[kind]}")
        return Local(
            positive(value.count, names, "count") * self._build.type(value.type or element, value).itemsize
        )

    def _shared(self, argument: Argument, value: Value, names: Names, prefix: str) -> Shared | None:
        kind, named = cltypes.kind(argument), self._build.runs.buffers
        if isinstance(value, str) and value in named:
            name, data = value, named[value]
        elif isinstance(value, Data):
            name, data = prefix + argument.name, value
            while name in self.buffers or name in named:
                name += "'"
        else:
            hint = suggest(value, named) if isinstance(value, str) else ""
            raise MisfitError(f"expected {_EXPECTED[kind]}, found {value!r}{hint}")
        if data.null and kind == "buffer":
            check_keys(data, ("null",))
            return None
        if name not in self.buffers:
            make = self._image if kind == "image" else self._buffer
            self.buffers[name] = make(name, cltypes.element(argument), data, names)
        content, image = self.buffers[name]
        if (image.type if image else None) != (cltypes.element(argument) if kind == "image" else None):
            raise MisfitError(f"{name} is already in use as {image.type if image else 'a buffer'}")
        most = self._build.harness.limits.constant_bytes
        if argument.address_space == "constant" and content.size > most:
            raise ImpossibleError(
                f"it takes {content.size} bytes, and this device's constant buffers hold {most}"
            )
        return Shared(name)

    def _buffer(self, name: str, element: str, given: Data, names: Names) -> tuple[Content, None]:
        check_keys(given, ("count", *contents.KEYS))
        files, data = self._build.files, worked_out(given, names)
        layout = self._build.type(given.type or element, given)
        count = contents.natural_count(data, layout, files)
        if given.count is not None:
            held, count = count, positive(given.count, names, "count")
            if held not in (None, count):
                raise MisfitError(f"count is {count}, but {data.file or '`values`'} has {held} elements")
        if count is None or not layout.itemsize:
            raise MisfitError(f"it has no size; expected {_EXPECTED['buffer']}")
        return Content(name, layout, count, data, files), None

    def _image(
        self, name: str, element: str, given: Data, names: Names
    ) -> tuple[Content, images.ImageLayout]:
        check_keys(given, images.KEYS)
        files, data = self._build.files, worked_out(given, names)
        image = images.layout_of(element, given, names, files)
        if data == Data(seed=data.seed):
            data = replace(data, random=image.whole_range())
        return Content(name, image.pixel, image.count, data, files), image
