"""The manual's examples, so that the tests run the very lines that users read."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def blocks(page):
    """The language and the text of each code block of a page, which is named by its path under docs/."""
    return re.findall(r"^```(\w+)\n(.*?)^```$", (DOCS / page).read_text(), re.DOTALL | re.MULTILINE)


def example(page, index=0):
    return blocks(page)[index][1]
