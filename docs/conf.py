"""Builds the site: ``sphinx-build -W docs docs/_build``.

The pages are plain Markdown, so that a Git host shows them too. What only Sphinx understands is added here.
"""

import re
from functools import partial
from pathlib import Path
from typing import Any

DOCS = Path(__file__).parent

project = html_title = "sb3-oirl"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
myst_heading_anchors = 3
highlight_language = "none"
html_theme = "furo"
html_show_copyright = html_copy_source = False
autodoc_member_order = "bysource"
autodoc_typehints = "description"
autodoc_typehints_description_target = "documented_params"
autodoc_inherit_docstrings = add_module_names = False
napoleon_use_ivar = True
toc_object_entries_show_parents = "hide"

_LINK = re.compile(r"\[([^\]]*)\]\((?![a-z]+:|#)([^)#]+)(#[^)]*)?\)")


def _sections(text: str) -> list[str]:
    return re.split(r"^(?=## )", text, flags=re.MULTILINE)


def _relink(text: str, folder: Path) -> str:
    """Makes the links of a file in ``folder`` work from the site, which has no pages for folders."""

    def moved(link: re.Match[str]) -> str:
        target = (folder / link[2]).resolve()
        if target.is_dir():
            return link[1]
        path = target.relative_to(DOCS.resolve().parent).as_posix()
        page = "index.md" if path == "README.md" else path.removeprefix("docs/")
        return f"[{link[1]}]({page if page != path else '../' + path}{link[3] or ''})"

    return _LINK.sub(moved, text)


def _home(contents: str) -> str:
    """The README, with the lists of index.md as the sidebar."""
    text = _relink((DOCS.parent / "README.md").read_text(encoding="utf-8"), DOCS.parent)
    for section in _sections(contents)[1:]:
        pages = "\n".join(link[2] for link in _LINK.finditer(section))
        text += f"\n```{{toctree}}\n:hidden:\n:caption: {section.splitlines()[0][3:]}\n\n{pages}\n```\n"
    return text


def _with_docstrings(section: str) -> str:
    """Follows a section about a module with the docstrings of the names in its table's first column."""
    module = re.match(r"## `([\w.]+)`", section)
    for cell in re.findall(r"^\| (`.*?) \|", section, re.MULTILINE) if module else ():
        for name in re.findall(r"`([\w.]+)`", cell):
            path = f"{module[1]}.{name}"
            is_class = name.rpartition(".")[2][0].isupper()
            directive = f"autoclass:: {path}\n   :members:" if is_class else f"autofunction:: {path}"
            section += f"\n```{{eval-rst}}\n.. {directive}\n```\n"
    return section + "\n"


def _adapt(app: Any, page: str, source: list[str]) -> None:
    text = _home(source[0]) if page == "index" else _relink(source[0], DOCS)
    source[0] = "".join(map(_with_docstrings, _sections(text))) if page == "api" else text


def _swap(old: str, new: str, app: Any, kind: str, name: str, thing: Any, options: Any, lines: list[str]) -> None:
    if kind in ("attribute", "property"):
        lines[:] = [line.replace(old, new) for line in lines]


def setup(app: Any) -> None:
    """Sphinx calls this."""
    app.connect("source-read", _adapt)
    # Napoleon, at priority 500, would take a property's words before a colon for its type.
    app.connect("autodoc-process-docstring", partial(_swap, ": ", "\0"), priority=400)
    app.connect("autodoc-process-docstring", partial(_swap, "\0", ": "), priority=600)
