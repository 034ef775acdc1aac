"""The manual's examples, so that the tests run the very lines that users read."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def example(heading, index=0, page="integrations.md"):
    """The text of a code block in the section with that heading."""
    section = (DOCS / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```\w+\n(.*?)^```$", section, re.DOTALL | re.MULTILINE)[index]
