"""The manual's pages, and the examples in them."""

import os
import re
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[2]
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", *sorted(PROJECT.glob("docs/*.md"))]
SHELL_PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def examples(page, language):
    blocks = re.findall(rf"^```{language}\n(.*?)^```$", (PROJECT / page).read_text(), re.M | re.S)
    assert blocks
    return blocks


def promised_output(code):
    """What the comments after its `print` calls say."""
    return re.findall(r"print\(.*\)  # (.*)", code)
