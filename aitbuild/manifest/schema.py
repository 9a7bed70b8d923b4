"""The manifest's keys."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from aitbuild import dtypes
from aitbuild.manifest.document import Problem, Schema, suggestion
from aitbuild.signature import DimRange, Extent, InputPort

_SPELLINGS = {
    "fp16": "float16",
    "f16": "float16",
    "half": "float16",
    "bf16": "bfloat16",
    "fp32": "float32",
    "f32": "float32",
    "float": "float32",
    "fp64": "float64",
    "double": "float64",
    "long": "int64",
    "int": "int32",
    "short": "int16",
}
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_EXTENT = re.compile(rf"(?:(?P<before>\d+)\*)?(?P<dim>{_NAME})(?:\*(?P<after>\d+))?(?P<offset>[-+]\d+)?", re.ASCII)
MAX_SIZE = 2**40


def _dtype_name(value: Any) -> str:
    name = str(value).lower().removeprefix("torch.")
    name = _SPELLINGS.get(name, name)
    if name not in dtypes.BY_NAME:
        raise ValueError(f"unknown type '{value}'{suggestion(name, dtypes.BY_NAME)}")
    return name


def _identifier(value: str) -> str:
    if not re.fullmatch(_NAME, value):
        raise ValueError(f"'{value}' is not a C identifier: use letters, digits and '_', and start with a letter")
    return value


def _extent(value: Any) -> Extent:
    text = str(value).replace(" ", "")
    if text.isascii() and text.isdigit() and int(text) <= MAX_SIZE:
        return Extent(None, 0, int(text))
    match = _EXTENT.fullmatch(text) if isinstance(value, str) else None
    if match and (scale := int(match["before"] or 1) * int(match["after"] or 1)):
        return Extent(match["dim"], scale, int(match["offset"] or 0))
    raise ValueError(f"expected a size, the name of a dim, or a form such as 2*seq or seq+1, not {value!r}")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


Identifier = Annotated[str, AfterValidator(_identifier)]
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
Texts = Annotated[list[str], BeforeValidator(_listed)]
Bound = Annotated[float, Field(allow_inf_nan=False)]


class ModelSpec(Schema):
    source: str | None = None
    huggingface: str | None = None
    exported: str | None = None
    class_name: Identifier | None = Field(None, alias="class")
    revision: str | None = None
    args: dict[str, Any] = {}
    weights: str | None = None
    depends: Texts = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(value is not None for value in (self.source, self.huggingface, self.exported)) != 1:
            raise ValueError("give exactly one of source, huggingface and exported")
        if self.huggingface is None and (self.class_name or self.revision):
            raise ValueError("class and revision go with huggingface")
        if self.exported is not None and self.args:
            raise ValueError("an exported model takes no args")
        if self.source is not None and not re.fullmatch(r".+:[\w.]+", self.source):
            raise ValueError(f"source must look like model.py:make_model or package.module:name, not '{self.source}'")
        return self


class InputSpec(Schema):
    dtype: Annotated[str, BeforeValidator(_dtype_name)]
    shape: list[Annotated[Extent, PlainValidator(_extent), PlainSerializer(str)]] = Field(max_length=dtypes.MAX_RANK)
    values: tuple[Bound, Bound] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.values is None:
            return self
        dtype, (low, high) = dtypes.BY_NAME[self.dtype], self.values
        if low > high:
            raise ValueError(f"values: {low:g} is above {high:g}")
        if dtype.kind != "float" and not all(
            v % 1 == 0 and dtype.limits[0] <= v <= dtype.limits[1] for v in (low, high)
        ):
            raise ValueError(f"values: {low:g} to {high:g} is no range of {dtype}")
        return self


class DimSpec(Schema):
    min: Size = 1
    max: Size
    typical: Annotated[list[Size], BeforeValidator(_listed)] = []
    multiple_of: Size = 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min {self.min} is above max {self.max}")
        if self.max // self.multiple_of * self.multiple_of < self.min:
            raise ValueError(f"no multiple of {self.multiple_of} lies from {self.min} to {self.max}")
        for size in self.typical:
            if not self.min <= size <= self.max or size % self.multiple_of:
                raise ValueError(f"the typical size {size} is not one that this dim can have")
        return self

    def range(self, name: str) -> DimRange:
        step = self.multiple_of
        return DimRange(name, -(-self.min // step) * step, self.max // step * step, step)


class Options(Schema):
    precision: Annotated[Literal["float32", "float16", "bfloat16"], BeforeValidator(_dtype_name)] | None = None
    link: Annotated[list[Literal["shared", "static"]], BeforeValidator(_listed), Field(min_length=1)] = ["shared"]
    weights: Literal["embedded", "external"] = "embedded"
    cxx_flags: Texts = []
    gpu_flags: Texts = []
    link_flags: Texts = []
    sysroot: str | None = None


class VerifySpec(Schema):
    inputs: Texts = []
    tolerance: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None


class Manifest(Schema):
    format: Literal[1] = 1
    name: Identifier
    model: ModelSpec
    inputs: dict[str, InputSpec] = {}
    dims: dict[Identifier, DimSpec] = {}
    outputs: (
        Annotated[list[Annotated[str, BeforeValidator(str)]], BeforeValidator(_listed), Field(min_length=1)] | None
    ) = None
    target: Annotated[Texts, Field(min_length=1)] = ["auto"]
    options: Options = Field(default_factory=Options)
    verify: VerifySpec = Field(default_factory=VerifySpec)

    def dim_ranges(self) -> tuple[DimRange, ...]:
        return tuple(dim.range(name) for name, dim in self.dims.items())

    def input_ports(self) -> tuple[InputPort, ...]:
        return tuple(InputPort(name, spec.dtype, tuple(spec.shape)) for name, spec in self.inputs.items())

    def contradictions(self) -> Iterator[Problem]:
        """What is wrong between keys that are each valid."""
        if not self.inputs and self.model.exported is None:
            yield ("inputs",), "this is required, unless the model is `exported`"
        least = {dim.name: dim.min for dim in self.dim_ranges()}
        for name, spec in self.inputs.items():
            for axis, extent in enumerate(spec.shape):
                key = ("inputs", name, "shape", axis)
                if extent.dim is not None and extent.dim not in self.dims:
                    yield key, f"'{extent.dim}' is not declared under dims{suggestion(extent.dim, self.dims)}"
                elif extent.dim is not None and extent.size(least) < 1:
                    yield key, f"{extent} is {extent.size(least)} when {extent.dim} is at its min"
        used = {extent.dim for spec in self.inputs.values() for extent in spec.shape}
        yield from ((("dims", name), "no input has this dim") for name in self.dims if self.inputs and name not in used)
