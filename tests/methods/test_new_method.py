"""The method of docs/new-methods.md, added to the package as that page says."""

import re
import sys
from pathlib import Path

import posterity as po
from posterity import archive, methods
from posterity.archive import registry
from posterity.inference.setup import choose_method

PAGE = Path(__file__).parents[2] / "docs" / "new-methods.md"


def test_one_file_and_one_line_make_a_method_that_is_named_and_saved(tmp_path, monkeypatch):
    source = re.search(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1]
    (tmp_path / "mdn.py").write_text(source, encoding="utf-8")
    monkeypatch.setattr(methods, "__path__", [*methods.__path__, str(tmp_path)])
    monkeypatch.setitem(methods.CLASS_NAMES, "mdn", "Mdn")
    assert choose_method("mdn") == po.methods.Mdn()
    archive.save(tmp_path / "options", "options", po.methods.Mdn(components=5))

    def forget():
        del sys.modules["posterity.methods.mdn"], methods.mdn, registry._classes["method.mdn"]

    forget()
    loaded = archive.load(tmp_path / "options", "options")
    forget()
    assert (loaded.name, loaded.components) == ("mdn", 5)
