import sys
from secrets import token_hex

import pytest


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays out a package as pip would, with one module and entry points into it. Gives the module's name."""
    (site := tmp_path / "site").mkdir()
    monkeypatch.syspath_prepend(site)
    modules = []

    def install(source, group="mcpshield", /, **points):
        modules.append(module := f"sample_{token_hex(4)}")
        (site / f"{module}.py").write_text(source)
        (info := site / f"{module}-1.0.dist-info").mkdir()
        (info / "METADATA").write_text(f"Name: {module}\nVersion: 1.0\nSummary: A \x1b[8msample.\n")
        lines = [f"{name} = {module}:{target}".rstrip(":") for name, target in points.items()]
        (info / "entry_points.txt").write_text("\n".join([f"[{group}]", *lines]))
        monkeypatch.syspath_prepend(site)  # That clears the import system's caches.
        return module

    yield install
    for module in modules:
        sys.modules.pop(module, None)
