"""Checks who imports whom in `src`, by the rules of docs/architecture.md.

A name is followed through re-exports to the file that defines it, so `crate::Tensor` counts as an
import of `tensor.rs`. Unit tests may import anything.
"""

import re
import sys
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

BACKENDS = {"cpu", "cuda", "cudnn"}
SEAM = "ops"

# A path in Rust, as its segments. A file's module is named from `crate`.
RustPath = tuple[str, ...]

COMMENT_OR_LITERAL = re.compile(r"""//.*|'(?:[^'\\]|\\.)'|"(?:[^"\\]|\\[\s\S])*\"""")
UNIT_TESTS = re.compile(r"^#\[cfg\(test\)\]\nmod \w+ \{.*", re.MULTILINE | re.DOTALL)
USE = re.compile(r"\buse\s+([^;<]+);")
INNERMOST_BRACES = re.compile(r"([\w:]*)\{([^{}]*)\}")
PATH = re.compile(r"(?<!pub\(in )\b\w+(?:::\w+)+")
EXPORTED_MACRO = re.compile(r"#\[macro_export\]\s*macro_rules! (\w+)")


def used_names(code: str) -> Iterator[tuple[str, RustPath]]:
    """Each name that a `use` brings in, with its path."""

    def expand(group: re.Match[str]) -> str:
        return ",".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())

    for tree in USE.findall(code):
        while "{" in tree:
            tree = INNERMOST_BRACES.sub(expand, tree)
        for item in tree.split(","):
            path, _, alias = item.strip().partition(" as ")
            segments = tuple(path.removesuffix("::self").split("::"))
            yield alias or segments[-1], segments


class Crate:
    """The files of one crate, by their paths from the folder of its root file."""

    def __init__(self, files: dict[str, str]) -> None:
        self.file: dict[RustPath, str] = {}
        self.code: dict[RustPath, str] = {}
        for name, text in files.items():
            segments = name.removesuffix(".rs").split("/")
            if segments[-1] == "mod" or segments in (["lib"], ["main"]):
                segments.pop()
            module = ("crate", *segments)
            self.file[module] = name
            self.code[module] = UNIT_TESTS.sub("", COMMENT_OR_LITERAL.sub("", text))
        self.uses = {module: list(used_names(code)) for module, code in self.code.items()}
        # Rust puts an exported macro at the root, as if it were re-exported there.
        for module, code in self.code.items():
            self.uses["crate",] += [(name, module) for name in EXPORTED_MACRO.findall(code)]

    def resolve(self, module: RustPath, path: RustPath) -> RustPath:
        """The module that defines what `path` names in `module`. Other crates count as `module`."""
        if not path:
            return module
        first, rest = path[0], path[1:]
        if first in ("crate", "super", "self"):
            return self.resolve(
                {"crate": ("crate",), "super": module[:-1]}.get(first, module), rest
            )
        # A function may have the name of the module that it is re-exported from. Both lead there.
        if (*module, first) in self.code:
            return self.resolve((*module, first), rest)
        for name, source in self.uses[module]:
            if name == first and source[0] != first:
                return self.resolve(module, source + rest)
        return module

    def imports(self, module: RustPath) -> set[RustPath]:
        paths = [path for _, path in self.uses[module]]
        paths += [tuple(path.split("::")) for path in PATH.findall(USE.sub("", self.code[module]))]
        return {self.resolve(module, path) for path in paths} - {module}


def circles(crate: Crate) -> Iterator[str]:
    try:
        TopologicalSorter({module: crate.imports(module) for module in crate.code}).prepare()
    except CycleError as error:
        files = [crate.file[module] for module in reversed(error.args[1])]
        yield "these files import each other: " + " -> ".join(files)


def misplaced_imports(crate: Crate, order: list[str]) -> Iterator[str]:
    """`order` lists the top modules. Each may use those before it."""
    for module, file in crate.file.items():
        if module == ("crate",):
            continue
        own = module[1]
        if own not in order:
            yield f"{file}: `{own}` is not in the table of docs/architecture.md"
            continue
        for used in sorted({imported[1] for imported in crate.imports(module) if imported[1:]}):
            if used in order[order.index(own) + 1 :]:
                yield f"{file} imports `{used}`, which comes after `{own}`"
            if used in BACKENDS and order.index(own) > order.index(SEAM):
                yield f"{file} imports the backend `{used}`: add a primitive to `{SEAM}`"
            if used == SEAM and own == "models":
                yield f"{file} imports `{SEAM}`: a model computes with the layers and the tape"


def misplaced_unsafe(crate: Crate) -> Iterator[str]:
    for module, code in crate.code.items():
        if re.search(r"#!\[[^\]]*unsafe_code|unsafe_code[^\]]*\](\s*#\[.*\])*[^;{]*\bmod\b", code):
            yield f"{crate.file[module]} allows `unsafe` for a module: allow it for one block"
        if re.search(r"\bunsafe\b", code) and not BACKENDS.intersection(module[1:2]):
            yield f"{crate.file[module]} has `unsafe`, which belongs in a backend"


def read_crate(folder: Path) -> Crate:
    files = {path.relative_to(folder): path for path in sorted(folder.rglob("*.rs"))}
    own = [name for name in files if not {"bin", "tests"}.intersection(name.parts)]
    return Crate({name.as_posix(): files[name].read_text() for name in own})


def main() -> int:
    root = Path(__file__).parent.parent
    layout = (root / "docs/architecture.md").read_text().split("## Layout")[1].split("\n#")[0]
    first_column = " ".join(re.findall(r"^\|([^|]*)\|", layout, re.MULTILINE))
    order = re.findall(r"`(\w+)`", first_column)

    library, program = read_crate(root / "src"), read_crate(root / "src/bin/packrnn")
    faults = list(misplaced_imports(library, order))
    for crate in library, program:
        faults += [*circles(crate), *misplaced_unsafe(crate)]
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
