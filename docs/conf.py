"""Sphinx's settings. Build the manual with: sphinx-build -W docs build/html"""

import re

from sphinx.application import Sphinx

import rainbowx

project = "rainbowx"
author = "The rainbowx developers"
release = rainbowx.__version__

extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"rainbowx {release}"
html_show_copyright = False

# Headings get the anchors that a repository browser gives them, so one link works in both.
myst_heading_anchors = 3

# Docstrings put code between single backticks, as Markdown does.
default_role = "literal"
autodoc_default_options = {"members": True, "special-members": "__call__"}
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
# An override without a docstring is left out, since its base class describes it.
autodoc_inherit_docstrings = False
# Unlike the default style, this one allows several names in one entry.
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"

rst_prolog = ".. |colon| unicode:: U+003A"
CODE = r"(`+[^`]*`+)"
STAR_OR_BAR = re.compile(r"(?<=\[)\*|(?<=, )\*|\|")


def escape_notation(
    app: Sphinx, what: str, name: str, obj: object, options: object, lines: list[str]
) -> None:
    """Keep notation such as [B, *frame_shape] and |x| from being read as reStructuredText."""
    for index, line in enumerate(lines):
        pieces = re.split(CODE, line)  # Prose and code alternate, and only the prose is escaped.
        pieces[::2] = [STAR_OR_BAR.sub(r"\\\g<0>", prose) for prose in pieces[::2]]
        lines[index] = "".join(pieces)
    if what in ("attribute", "property") and lines:
        # Napoleon would take whatever precedes the first colon for the attribute's type.
        lines[0] = re.sub(rf"{CODE}|:", lambda match: match[1] or r"\ |colon|\ ", lines[0])


def setup(app: Sphinx) -> None:
    # This must run before napoleon, which adds emphasis of its own.
    app.connect("autodoc-process-docstring", escape_notation, priority=400)
