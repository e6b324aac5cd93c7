"""Takes the examples out of the docs, and runs them."""

import ast
import inspect
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def examples(page):
    """The fenced blocks of a page, by title. Every Python block must have one, so that none goes untested."""
    text = (ROOT / "docs" / page).read_text()
    assert "```python\n" not in text
    return dict(re.findall(r'^```\w+ title="([^"]+)"\n(.*?)^```$', text, re.M | re.S))


async def run(source, names):
    """Run a block, which may await at its top level, and give the names that it leaves."""
    outcome = eval(compile(source, "<docs>", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.isawaitable(outcome):
        await outcome
    return names
