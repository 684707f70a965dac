"""Self-contained HTML pages. A page is a script and a style sheet of one name, and the data that the script draws."""

import html
import json
import os
from importlib import resources
from pathlib import Path
from typing import Any

from edgewright.errors import EdgewrightError

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'">
<title>{title}</title>
<style>{css}</style>
<body>
<noscript>This page draws itself with JavaScript.</noscript>
<script type="application/json" id="data">{data}</script>
<script>{js}</script>
</html>
"""


def page(name: str, title: str, data: Any) -> str:
    """The scripts put `data` into the page only as text."""
    folder = resources.files(__name__)
    css, js = (
        "".join((folder / f"{stem}.{kind}").read_text(encoding="utf-8") for stem in ("base", name))
        for kind in ("css", "js")
    )
    return _PAGE.format(title=html.escape(title), css=css, js=js, data=json.dumps(data).replace("<", "\\u003c"))


def framed(content: str) -> str:
    """A page inside a notebook's own, sharing nothing with it."""
    style = "width: 100%; height: 720px; border: 0; resize: vertical"
    return f'<iframe sandbox="allow-scripts" style="{style}" srcdoc="{html.escape(content)}"></iframe>'


def save(path: str | os.PathLike[str], content: str) -> Path:
    try:
        (file := Path(path).expanduser()).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content, encoding="utf-8", errors="replace")
    except OSError as error:
        raise EdgewrightError(f"cannot write {path}: {error.strerror}; give another file") from error
    return file
