"""Loads the HTML templates of this package."""

import jinja2


def load_template(template_name: str) -> jinja2.Template:
    """Loads a template that escapes its variables, and has the filters `format_number` and `format_count`.

    Args:
        template_name: The name of a file in this package.

    Returns:
        The template.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("hetmatch_tf.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["format_number"] = _format_number
    environment.filters["format_count"] = "{:,}".format
    return environment.get_template(template_name)


def _format_number(value: float | None, format_spec: str = ".3f") -> str:
    return "not computed" if value is None else format(value, format_spec)
