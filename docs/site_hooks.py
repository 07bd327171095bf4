"""Hooks for MkDocs. They add the README, and the files outside docs/ that pages link to."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parent.parent
OUTSIDE = re.compile(r"\]\(\.\./([^)#]+)\)")


def on_files(files: Files, config: Any) -> Files:
    pages = [page.content_string for page in files.documentation_pages()]
    for path in {path for page in pages for path in OUTSIDE.findall(page)}:
        # With .txt, a browser shows the file instead of saving it.
        files.append(File.generated(config, f"files/{path}.txt", abs_src_path=str(ROOT / path)))
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    files.append(File.generated(config, "index.md", content=readme.replace("](docs/", "](")))
    return files


def on_page_markdown(markdown: str, **_: Any) -> str:
    return OUTSIDE.sub(r"](files/\1.txt)", markdown)
