"""Renders the Jinja templates in images/ and templates/."""

import json
import re
from functools import cache, partial
from typing import Any

import jinja2

from pibox.core import resources


@cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader([resources.IMAGES, resources.TEMPLATES]),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    templates.filters["argv"] = partial(json.dumps, ensure_ascii=False)  # the builder expands nothing in this form
    templates.filters["quoted"] = lambda text: re.sub(r'[\\"$]', r"\\\g<0>", text)
    return templates


def render(template: str, /, **variables: Any) -> bytes:
    return _templates().get_template(template).render(**variables).encode()
