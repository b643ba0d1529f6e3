"""No crate's top-level modules import each other in a circle. Cargo sees to the crates themselves."""

import graphlib
import re
from pathlib import Path

import pytest

SOURCES = sorted((Path(__file__).resolve().parents[1] / "crates").glob("*/src"))


def names_after(prefix, code):
    """The first name of each path that begins with `prefix`, also inside braces."""
    for single, braced in re.findall(rf"(?<![\w:]){prefix}::(?:(\w+)|\{{([^;]*)\}};)", code):
        yield from [single] if single else re.findall(r"(?:^|,)\s*(\w+)", re.sub(r"\{[^{}]*\}", "", braced))


@pytest.mark.parametrize("source", SOURCES, ids=lambda source: source.parent.name)
def test_modules_form_layers(source):
    modules = {path.stem for path in source.iterdir()} - {"lib", "main"}
    homes = {module: module for module in modules}
    for module, names in re.findall(r"\b(\w+)::(\{[^}]*\}|[\w:]+)", (source / "lib.rs").read_text()):
        homes |= {name: module for name in re.findall(r"\w+", names) if module in modules and name not in modules}
    imports = {module: set() for module in modules}
    for path in source.rglob("*.rs"):
        module = Path(path.relative_to(source).parts[0]).stem
        code = re.sub(r"//.*", "", path.read_text().split("#[cfg(test)]")[0])
        is_top = path in (source / f"{module}.rs", source / module / "mod.rs")
        names = [*names_after("crate", code), *(names_after("super", code) if is_top else [])]
        if module in modules:
            imports[module] |= {homes[name] for name in names if name in homes} - {module}
    assert any(imports.values())
    graphlib.TopologicalSorter(imports).prepare()
