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
    templates.filters["yaml"] = _yaml_text
    return templates


def _yaml_text(text: object) -> str:
    """Quotes text for YAML, which accepts JSON's strings except for surrogate pairs and unprintable characters."""
    quoted = json.dumps(str(text), ensure_ascii=False)
    return "".join(each if each.isprintable() else f"\\U{ord(each):08x}" for each in quoted)


def render(template: str, /, **variables: Any) -> bytes:
    return _templates().get_template(template).render(**variables).encode()
