"""The kinds of value in a manifest. Each arrives as it was typed, and may be spelt in the usual ways."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    GetJsonSchemaHandler,
    PlainSerializer,
    PlainValidator,
    WithJsonSchema,
)

from aitbuild.formats import dtypes
from aitbuild.formats.signature import Extent
from aitbuild.manifest.document import suggestion

MAX_SIZE = 2**40
_TYPE_SPELLINGS = {
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("long", "i64"), "int64"),
    **dict.fromkeys(("int", "i32"), "int32"),
    "bf16": "bfloat16",
    "short": "int16",
    "boolean": "bool",
}
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_COUNT = r"[0-9]{1,13}"
_EXTENT = re.compile(rf"(?:(?P<before>{_COUNT})\*)?(?P<dim>{_NAME})(?:\*(?P<after>{_COUNT}))?(?P<offset>[-+]{_COUNT})?")


def number(value: Any) -> Any:
    """Such as 010, which is ten, 1_000 or 1e3."""
    if not isinstance(value, str):
        return value
    for parse in (int, lambda text: int(text, 0), float):
        try:
            return parse(value)
        except ValueError:
            continue
    raise ValueError(f"expected a number, not {value!r:.80}")


def extent(value: Any) -> Extent:
    match = _EXTENT.fullmatch(str(value).replace(" ", ""))
    if match and (scale := int(match["before"] or 1) * int(match["after"] or 1)):
        return Extent(match["dim"], scale, int(match["offset"] or 0))
    try:
        size = number(value)
    except ValueError:
        size = None
    if isinstance(size, int | float) and 0 <= size <= MAX_SIZE and size % 1 == 0:
        return Extent(None, 0, int(size))
    hint = "; a size that varies is the name of one of the dims" if size == -1 or value in (None, "?", "*") else ""
    raise ValueError(f"expected a size, the name of a dim, or a form such as 2*seq or seq+1, not {value!r:.80}{hint}")


def listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _one_of(names: Sequence[str], what: str, advice: Mapping[str, str]) -> Callable[[Any], str]:
    def canonical(value: Any) -> str:
        name = re.sub(r"^(torch|numpy|np)\.", "", str(value).strip().lower())
        name = _TYPE_SPELLINGS.get(name, name)
        if name not in names:
            raise ValueError(f"unknown {what} '{value!s:.80}'{advice.get(name) or suggestion(name, names)}")
        return name

    return canonical


def choice(names: Sequence[str], what: str, advice: Mapping[str, str] | None = None) -> tuple[object, ...]:
    """Annotations of a text that is one of these, in any letter case. `advice` ends the error for a known mistake."""
    spellings = [other for other, name in _TYPE_SPELLINGS.items() if name in names]
    either_case = ("".join(f"[{x}{x.upper()}]" if x.isalpha() else x for x in name) for name in (*names, *spellings))
    others = {"type": "string", "pattern": rf"^(\w+\.)?({'|'.join(either_case)})$"}
    return BeforeValidator(_one_of(names, what, advice or {})), WithJsonSchema(
        {"anyOf": [{"enum": list(names)}, others]}
    )


def _identifier(value: str) -> str:
    if not re.fullmatch(_NAME, value):
        raise ValueError(f"'{value:.80}' is not a C identifier: use letters, digits and '_', and start with a letter")
    if len(value) > 100:
        raise ValueError("a name may have 100 characters")
    return value


class _OrOneAlone:
    """Tells editors that a list of one item needs no brackets."""

    def __get_pydantic_json_schema__(self, core_schema: Any, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        whole = handler(core_schema)
        return {"anyOf": [whole, whole["items"]]}


ONE_OR_MORE = (BeforeValidator(listed), _OrOneAlone())
Identifier = Annotated[str, AfterValidator(_identifier), Field(json_schema_extra={"pattern": f"^{_NAME}$"})]
Size = Annotated[int, Field(ge=1, le=MAX_SIZE), BeforeValidator(number)]
Real = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(number)]
Texts = Annotated[list[str], *ONE_OR_MORE]
Axis = Annotated[Extent, PlainValidator(extent), PlainSerializer(str), WithJsonSchema({"type": ["integer", "string"]})]
TypeName = Annotated[str, *choice(list(dtypes.BY_NAME), "type")]
