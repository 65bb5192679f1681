"""The map: a YAML file that says which recorded keys make each signal. docs/own-data.md has each setting."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

import pydantic
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, model_validator

from vtwm.episodes.names import key
from vtwm.episodes.signals import STANDARD, Role
from vtwm.errors import InputError
from vtwm.files import read_yaml

MAX_BYTES = 2**20
ONE_STAR = r"^[^*]*\*[^*]*$"
EMPTY: tuple[Any, ...] = ("", "~", "null", "Null", "NULL", [], {})


def _items(between: str) -> BeforeValidator:
    return BeforeValidator(lambda text: re.split(between, text) if isinstance(text, str) else text)


Word = BeforeValidator(lambda text: key(str(text)))
Posix = pydantic.AfterValidator(lambda path: path.replace("\\", "/").removeprefix("./"))
Texts = Annotated[list[Annotated[str, Field(min_length=1)]], _items(r",(?![^\[(]*[\])])")]
Number = BeforeValidator(lambda text: float(str(text).replace("−", "-")))
Numbers = Annotated[list[Annotated[float, Number]], _items(", ")]
Rate = Annotated[float, Field(ge=0.01, le=1e6)]
TimeUnit = Annotated[Literal["s", "ms", "us", "ns", "min"], Word]
Pattern = Annotated[str, Field(pattern=ONE_STAR), Posix]


class Settings(pydantic.BaseModel, str_strip_whitespace=True, allow_inf_nan=False):
    @model_validator(mode="before")
    @classmethod
    def _as_typed(cls, given: Any) -> Any:
        """A bare value is the first setting. A blank, such as a unit's, must not pass for the default."""
        given = given if isinstance(given, dict) else {next(iter(cls.model_fields)): given}
        for name, value in given.items():
            if key(name) not in (known := [*cls.model_fields, *(STANDARD if cls is Map else ())]):
                raise ValueError(f"`{name}` is no setting; there are: {', '.join(known)}")
            if value in EMPTY or list(map(key, given)).count(key(name)) > 1:
                raise ValueError(f"`{name}` is {'empty' if value in EMPTY else 'given twice'}")
        return {key(name): value for name, value in given.items()}


class SignalSpec(Settings):
    keys: Texts
    unit: str | None = None
    zero: Numbers | None = None
    scale: Numbers | None = None
    sign: Annotated[list[Annotated[Literal[1, -1], Number]], _items(", ")] | None = None
    tare: pydantic.NonNegativeFloat = 0.0
    offset: Numbers | None = None
    max_gap: pydantic.NonNegativeFloat | None = None
    normals: Texts | None = None
    size: Annotated[list[Annotated[int, Field(ge=8, le=4096)]], Field(max_length=2), _items("[,x×]")] = []
    role: Annotated[Role, Word] = "input"
    kind: Annotated[Literal["camera", "tactile"], Word] | None = None
    shape: Annotated[list[PositiveInt], _items("[,x×]")] = []
    threshold: float | None = None
    samples: PositiveInt | None = None
    sum: PositiveInt | None = None


class File(Settings):
    path: Pattern
    time: str | None = None
    time_unit: TimeUnit | None = None
    rate_hz: Rate | Pattern | None = None
    starts_with: Annotated[str, Word] | None = None
    columns: Texts | None = None
    episodes: str | None = None


class Cut(Settings):
    by: str | None = None
    gap: PositiveFloat | None = None
    length: PositiveFloat | None = None
    independent: bool = False


class Map(Settings, extra="allow"):
    __pydantic_extra__: dict[str, SignalSpec] = Field(
        init=False
    )  # the standard signals, which join `signals`
    signals: dict[str, SignalSpec] = {}
    rate_hz: Rate | None = None
    recorded_hz: Rate | None = None
    files: dict[Annotated[str, Word], File] = {}
    time: Annotated[Literal["timestamp", "frame_index", "received"], Word] = "timestamp"
    time_unit: TimeUnit | None = None
    cut: Cut = Cut()
    tags: Texts = []
    splits: dict[str, Texts] = {}
    exclude: Annotated[list[Annotated[str, Posix]], _items(",")] = []
    task: Annotated[Literal["lift"], Word] | None = None
    mirror: dict[str, Texts] = {}

    @model_validator(mode="after")
    def _join_signals(self) -> "Map":
        given, self.signals = [*self.__pydantic_extra__.items(), *self.signals.items()], {}
        for name, spec in given:
            unfit = {"normals": key(name) != "force"}
            if usual := STANDARD.get(key(name)):
                unfit |= {
                    "shape": True,
                    "threshold": True,
                    "role": spec.role != usual.role,
                    "unit": not usual.unit,
                }
                unfit |= dict.fromkeys(["size", "kind"], not usual.is_image)
            for setting in filter(unfit.get, spec.model_fields_set):
                raise ValueError(f"`{name}` takes no `{setting}`")
            if (name := usual.name if usual else name) in self.signals:
                raise ValueError(f"`{name}` is given twice")
            self.signals[name] = spec.model_copy(update={"role": (usual or spec).role})
        return self


def read_map(path: Path) -> Map:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB for a map")
    try:
        return Map.model_validate({k: v for k, v in read_yaml(path, as_text=True).items() if v not in EMPTY})
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        where, cause = ".".join(map(str, fault["loc"][:3])), fault["msg"].removeprefix("Value error, ")
        value = f", not {fault['input']!r}" * isinstance(fault["input"], str)
        cause = cause.replace(f"match pattern '{ONE_STAR}'", "have one *, which stands for the episode")
        message = f"`{where}`: {cause}".replace("`: `", ".") if where else cause
        raise InputError(f"{path}: {message}{value}") from None
