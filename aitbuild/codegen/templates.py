"""The Jinja templates in static/templates."""

from functools import cache
from typing import Any

import jinja2

from aitbuild.support.files import data_folder


def c_string(text: str) -> str:
    """A C literal. Users' names are arbitrary text, so everything but plain characters is escaped."""
    plain = (chr(byte) if 32 <= byte < 127 else f"\\{byte:03o}" for byte in text.encode())
    return '"' + "".join(f"\\{piece}" if piece in ('"', "\\", "?") else piece for piece in plain) + '"'


def c_comment(text: str) -> str:
    return "".join(char if char.isascii() and (char.isalnum() or char in " _.,-+[]'") else "_" for char in text)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(data_folder("static") / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    environment.filters.update(c_string=c_string, c_comment=c_comment)
    return environment


def render(template: str, /, **values: Any) -> str:
    return _environment().get_template(f"{template}.j2").render(values)
