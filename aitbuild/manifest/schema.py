"""The manifest's keys."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, WithJsonSchema, model_validator

from aitbuild.formats import dtypes
from aitbuild.formats.signature import DimRange
from aitbuild.manifest.document import Schema
from aitbuild.manifest.reading import Key
from aitbuild.manifest.values import (
    MAX_SIZE,
    ONE_OR_MORE,
    Axis,
    Identifier,
    Real,
    Size,
    Texts,
    TypeName,
    choice,
    number,
)

SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def is_text(key: Key) -> bool:
    """Only the model's own arguments follow YAML's rules, by which `no` is false and a revision may be a number."""
    in_function = key[2:] if key[:1] == ("functions",) else key
    return key[:2] != ("model", "args") and in_function[:1] != ("constants",)


class _Section(Schema):
    model_config = ConfigDict(json_schema_extra={"type": ["object", "null"]})

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_keys(cls, data: Any) -> Any:
        """One whose lines are all comments is as good as absent."""
        known = {info.alias or name for name, info in cls.model_fields.items()}
        return {k: v for k, v in data.items() if v is not None or k not in known} if isinstance(data, dict) else data


class ModelSpec(_Section):
    source: str | None = Field(
        default=None, description="file.py:name or package.module:name, which gives an nn.Module"
    )
    huggingface: str | None = Field(default=None, description="A Hugging Face model's name, or a folder")
    exported: str | None = Field(default=None, description="A file from torch.export.save")
    class_name: Identifier | None = Field(
        default=None, alias="class", description="The class of transformers that loads it, or SentenceTransformer"
    )
    revision: str | None = Field(default=None, description="Of the Hugging Face model")
    args: dict[str, Any] = Field(default={}, description="Keyword arguments for the source, or for from_pretrained")
    weights: str | None = Field(
        default=None, description="safetensors, perhaps sharded, or a .pt, .pth or .bin state dict"
    )
    depends: Texts = Field(default=[], description="Files and folders that native code reads")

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


class InputSpec(_Section):
    dtype: TypeName
    shape: list[Axis] = Field(max_length=dtypes.MAX_RANK, description="Numbers, dims, or forms such as 2*seq+1")
    values: tuple[Real, Real] | None = Field(
        default=None, description="The least and the greatest value of the test data"
    )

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


class DimSpec(_Section):
    min: Annotated[int, Field(ge=0, le=MAX_SIZE), BeforeValidator(number)] = 1
    max: Size
    typical: Annotated[list[Size], *ONE_OR_MORE, Field(description="The sizes to optimise for", max_length=64)] = []
    multiple_of: Size = 1

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.min > self.max:
            raise ValueError(f"min {self.min} is above max {self.max}; swap them, or raise max")
        if self.max // self.multiple_of * self.multiple_of < self.min:
            raise ValueError(f"no multiple of {self.multiple_of} lies from {self.min} to {self.max}")
        for size in self.typical:
            if not self.min <= size <= self.max or size % self.multiple_of:
                raise ValueError(f"the typical size {size} is not one that this dim can have")
        return self

    def range(self, name: str) -> DimRange:
        step = self.multiple_of
        return DimRange(name, -(-self.min // step) * step, self.max // step * step, step)


_WEIGHT_FORMATS = ("int8", "int4", "fp8")
_USE_QUANTIZE = {name: f"; for quantised weights, write `quantize: {name}`" for name in _WEIGHT_FORMATS}


class QuantizeSpec(_Section):
    model_config = ConfigDict(json_schema_extra={"type": ["object", "string", "null"]})

    weights: Annotated[str, *choice(_WEIGHT_FORMATS, "format")] = Field(
        description="How the weights of matmuls and embeddings are stored"
    )
    group: Size | None = Field(
        default=None, description="How many weights share a scale; by default 32 for int4, and otherwise a whole row"
    )
    activations: Annotated[str, *choice(("int8", "fp8"), "format")] | None = Field(
        default=None, description="What a matmul's rows are rounded to, each with a scale found at run time"
    )
    keep: Texts = Field(default=[], description="Modules, by path or pattern, that are left alone")
    tolerance: Annotated[Real, Field(ge=0)] | None = Field(
        default=None, description="The largest relative error against the unquantised model"
    )

    @model_validator(mode="before")
    @classmethod
    def _format_alone(cls, data: Any) -> Any:
        return {"weights": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.group and self.group % 8:
            raise ValueError(f"group must be a multiple of 8, not {self.group}")
        if self.activations and (self.activations == "fp8") != (self.weights == "fp8"):
            wanted = "fp8" if self.activations == "fp8" else "int8 or int4"
            raise ValueError(f"{self.activations} activations need {wanted} weights, not {self.weights}")
        return self

    @property
    def largest_error(self) -> float:
        """The defaults stop a model that quantising has broken. They do not promise that one is good enough."""
        default = 0.5 if self.weights == "int4" else 0.25 if self.weights == "fp8" or self.activations else 0.1
        return default if self.tolerance is None else self.tolerance


class Options(_Section):
    precision: (
        Annotated[str, *choice(("float32", "tf32", "float16", "bfloat16"), "precision", _USE_QUANTIZE)] | None
    ) = Field(
        default=None, description="How weights and intermediate floats are stored; by default, as the model has them"
    )
    keep_float32: Texts = Field(default=[], description="Modules, by path or pattern, that stay in float32")
    quantize: QuantizeSpec | None = Field(default=None, description="int8, int4 or fp8, or a section with the details")
    link: Annotated[list[Annotated[str, *choice(("shared", "static"), "kind")]], Field(min_length=1), *ONE_OR_MORE] = [
        "shared"
    ]
    weights: Annotated[str, *choice(("embedded", "external"), "place")] = "embedded"
    max_loop_steps: Size | None = Field(default=None, description="The most steps of a while_loop; a GPU needs it")
    cutlass: bool = Field(default=False, description="Whether tuning tries CUTLASS's matmuls too")
    cxx_flags: Texts = []
    gpu_flags: Texts = []
    link_flags: Texts = []
    sysroot: str | None = None


class SamplesSpec(_Section):
    inputs: Texts = Field(
        default=[], description="safetensors files, each with one call's inputs, in place of random ones"
    )


class VerifySpec(SamplesSpec):
    tolerance: Annotated[Real, Field(ge=0)] | None = Field(default=None, description="The largest relative error")


class TaskSpec(_Section):
    model_config = ConfigDict(json_schema_extra={"type": ["object", "string", "null"]})

    kind: Annotated[str, *choice(("generate", "embed", "transcribe"), "task")]
    context: Size | None = Field(
        default=None,
        description="The most tokens of one text; by default the model's own, and at most 2048 to generate",
    )
    sequences: Size = Field(default=1, description="How many texts one session can generate at once")

    @model_validator(mode="before")
    @classmethod
    def _kind_alone(cls, data: Any) -> Any:
        return {"kind": data} if isinstance(data, str) else data

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.context is not None and not 8 <= self.context <= 1 << 24:
            raise ValueError(f"context must be from 8 to {1 << 24}, not {self.context}")
        if self.sequences > (1024 if self.kind == "generate" else 1):
            raise ValueError("sequences goes with `generate`, and is at most 1024")
        return self


def _switch_or_path(value: Any) -> Any:
    if not isinstance(value, str | bool):
        raise ValueError("expected true, false or the path of a tokenizer.json")
    return SWITCHES.get(str(value).lower(), value)


def _not_reserved(name: str) -> str:
    if name == "ait":
        raise ValueError("'ait' begins the header's own names; choose another")
    return name


def _method_path(path: str) -> str:
    if not re.fullmatch(r"[^.\s()]+(\.[^.\s()]+)*", path):
        raise ValueError(f"expected a method or a submodule, such as decoder.step, not '{path:.80}'")
    return path


_Result = Annotated[str, WithJsonSchema({"type": ["string", "integer"]})]
_Inputs = Annotated[
    dict[str, InputSpec],
    Field(description="By the names of the parameters, or else in order. A key such as cond.text is a path into one"),
]
_Constants = Annotated[dict[str, Any], Field(description="The arguments that are not tensors, with their values")]
_Outputs = Annotated[
    Annotated[list[_Result], Field(min_length=1), *ONE_OR_MORE] | None,
    Field(description="The results to keep; by default, all"),
]


class FunctionSpec(_Section):
    method: Annotated[str, AfterValidator(_method_path)] | None = Field(
        default=None, description="A method or a submodule, such as decoder.step; by default, the function's name"
    )
    inputs: _Inputs = {}
    constants: _Constants = {}
    outputs: _Outputs = None
    verify: SamplesSpec = Field(default_factory=SamplesSpec)

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, data: Any) -> Any:
        """A function with no inputs needs no keys."""
        return {} if data is None else data


class OperatorSpec(_Section):
    cpu: Texts = Field(default=[], description="C++ sources")
    cuda: Texts = Field(default=[], description="CUDA sources")
    rocm: Texts = Field(default=[], description="HIP sources")
    scratch_bytes: Annotated[int, Field(ge=0, le=1 << 40), BeforeValidator(number)] = 1 << 20

    def sources(self, kind: str) -> list[str]:
        """Its files for that kind of target."""
        return {"cpu": self.cpu, "cuda": self.cuda, "rocm": self.rocm}[kind]


def _operator_name(name: str) -> str:
    if not re.fullmatch(r"\w+::\w+(\.\w+)?", name, re.ASCII):
        raise ValueError(f"expected a namespace and a name, such as acme::snake, not '{name:.80}'")
    return name


class Manifest(_Section):
    format: Annotated[Literal[1], BeforeValidator(number)] = 1
    name: Annotated[Identifier, AfterValidator(_not_reserved)] = Field(
        description="It names the files and prefixes every symbol"
    )
    model: ModelSpec
    inputs: _Inputs = {}
    constants: _Constants = {}
    dims: dict[Identifier, DimSpec] = Field(default={}, description="The sizes that are chosen at run time")
    outputs: _Outputs = None
    functions: dict[Identifier, FunctionSpec] = Field(
        default={}, description="In place of inputs, constants, outputs and verify.inputs, for several entry points"
    )
    task: TaskSpec | None = Field(
        default=None, description="generate, embed or transcribe, which supplies the functions, inputs and dims"
    )
    tokenizer: Annotated[bool | str, BeforeValidator(_switch_or_path)] | None = Field(
        default=None, description="true for the checkpoint's own, or a tokenizer.json; by default a task has the first"
    )
    operators: dict[Annotated[str, AfterValidator(_operator_name)], OperatorSpec] = Field(
        default={}, description="The sources of custom operators; any other is traced through"
    )
    target: Annotated[list[str], Field(min_length=1), *ONE_OR_MORE] = Field(
        default=["auto"], description="Such as auto, cpu, cuda:sm_90 or rocm:gfx908, or a target file"
    )
    options: Options = Field(default_factory=Options)
    verify: VerifySpec = Field(default_factory=VerifySpec)

    @property
    def has_tables(self) -> bool:
        """Whether the library has the runtime for text and sound."""
        return bool(self.task or self.tokenizer)
