"""Sphinx configuration of the manual. `make docs` builds it into build/docs.

The source directory is the repository's root and the home page is the README, so the same relative
links work on the site and on a Git host.
"""

import re
from importlib import import_module
from importlib.metadata import version as get_version

from sphinx.util.logging import getLogger

PUBLIC_MODULES = ["nearkin", "nearkin.plot", "nearkin.dask"]

project = "nearkin"
release = get_version("nearkin")

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/**"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
myst_heading_anchors = 4
smartquotes = False  # It would turn the -- of an option into a dash.

default_role = "literal"
autosummary_generate = False
autodoc_typehints = "none"  # The docstrings give each parameter's type and shape.
autodoc_default_options = {
    "members": True,
    # Omit the members of these bases: their docstrings link into other manuals.
    "inherited-members": (
        "BaseEstimator, ClassifierMixin, RegressorMixin, _MetadataRequester, _SetOutputMixin, "
        "BaseException, Sequence"
    ),
}
napoleon_google_docstring = False
napoleon_use_ivar = True
napoleon_use_rtype = False
strip_signature_backslash = True  # Keeps the last underscore of an attribute such as `classes_`.
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"nearkin {release}"
html_show_copyright = False
html_copy_source = False
html_show_search_summary = False  # Browsers block its requests on a file: URL.
templates_path = ["templates"]
html_additional_pages = {"index": "redirect.html"}


def append_navigation(app, docname, source):
    """Give the README a table of contents: the pages in its tables' order, then all others."""
    if docname == root_doc:
        listed = re.findall(r"^\| \[[^]]+\]\(([\w/-]+)\.(?:md|rst)\)", source[0], re.MULTILINE)
        others = sorted(name for name in app.env.found_docs if not name.startswith("docs/api/"))
        pages = [
            name for name in dict.fromkeys([*listed, "docs/api/index", *others]) if name != root_doc
        ]
        source[0] += "\n```{toctree}\n:hidden:\n\n" + "\n".join(pages) + "\n```\n"


def skip_metadata_routing(app, what, name, obj, skip, options):
    """Omit the `set_*_request` methods, which scikit-learn generates on each subclass."""
    return True if re.fullmatch(r"set_\w+_request", name) else None


def escape_attributes_in_shapes(app, what, name, obj, options, lines):
    """Escape the last underscore of `shape (n_features_in_,)`, which is reST's link syntax."""
    lines[:] = [
        re.sub(r"(?<=\w)_(?=[,)])", r"\\_", line) if "of shape" in line else line for line in lines
    ]


def check_api_coverage(app, env):
    """Warn about each public name that has no docstring or is missing from the API reference."""
    documented = env.get_domain("py").objects
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            if f"{module.__name__}.{name}" not in documented or not getattr(module, name).__doc__:
                getLogger(__name__).warning(
                    "%s.%s needs a docstring and an entry in docs/api/", module.__name__, name
                )


def check_no_remote_resources(app, exception):
    """Warn about each page that loads a remote script, style or image, such as MathJax."""
    pattern = re.compile(r'<(?:script|link|img)\b[^>]*\b(?:src|href)="((?:https?:)?//[^"]*)')
    for page in app.outdir.rglob("*.html"):
        for url in pattern.findall(page.read_text(encoding="utf-8")):
            getLogger(__name__).warning("%s loads %s; the site must work offline", page, url)


def setup(app):
    app.connect("source-read", append_navigation)
    app.connect("autodoc-skip-member", skip_metadata_routing)
    app.connect("autodoc-process-docstring", escape_attributes_in_shapes)
    app.connect("env-check-consistency", check_api_coverage)
    app.connect("build-finished", check_no_remote_resources)
