"""Sphinx settings. Build with ``sphinx-build docs docs/_build``."""

import massest

project = "massest"
copyright = author = "The massest developers"
release = massest.__version__

extensions = [
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "numpydoc",
    "sphinx_gallery.gen_gallery",
]
templates_path = ["_templates"]
exclude_patterns = ["_build", "_templates", "figures"]
html_theme_options = {"page_width": "1180px", "body_max_width": "none"}

autodoc_typehints = "none"
numpydoc_show_class_members = False
sphinx_gallery_conf = {
    "examples_dirs": "../examples",
    "gallery_dirs": "gallery",
    "download_all_examples": False,
    "write_computation_times": False,
}
