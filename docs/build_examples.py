"""Run the worked examples, and refresh the figures and the printed output that they show.

python docs/build_examples.py [PAGE]...
"""

import contextlib
import io
import re
import sys
import tempfile
import types
from pathlib import Path

from PIL import Image

EXAMPLES = Path(__file__).resolve().with_name("examples")
BLOCK = re.compile(r"^```python\n(.*?)^```(\n\n```text\n.*?^```)?", re.MULTILINE | re.DOTALL)
"""A Python block, and the output that may be shown after it."""
FIGURE = re.compile(r"!\[[^]]*\]\(([^)]+)\)")


def run(page):
    """Run a page's Python blocks as one script, and return its text with their fresh output."""
    text, script = page.read_text(encoding="utf-8"), types.ModuleType("__main__")

    def executed(block):
        # The padding makes tracebacks name the page's own lines.
        padding = "\n" * text.count("\n", 0, block.start(1))
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(compile(padding + block[1], str(page), "exec"), vars(script))
        output = f"\n\n```text\n{printed.getvalue()}```" if block[2] else ""
        return f"```python\n{block[1]}```{output}"

    # Worker processes and saved files find a script's functions through this module.
    outer, sys.modules["__main__"] = sys.modules["__main__"], script
    try:
        return BLOCK.sub(executed, text)
    finally:
        sys.modules["__main__"] = outer


def refresh(page):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        text = run(page)
        for name in FIGURE.findall(text):
            # Half of the print resolution and a palette keep the repository small.
            small = Image.open(name).convert("RGB").reduce(2).quantize(256, Image.MAXCOVERAGE)
            small.save(page.with_name(name), optimize=True)
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for path in [Path(name).resolve() for name in sys.argv[1:]] or sorted(EXAMPLES.glob("*.md")):
        refresh(path)
