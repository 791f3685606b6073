"""`dev.sh check`: runs every check, and fails if any did."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

from tools import DEV, ROOT, imports

_SCRIPT_FOLDERS = ("plugins", "tools", "benchmarks")


def _installed_shape() -> Path:
    """Link the source into a tree that is laid out as installed, since mypy ignores package-dir."""
    tree = DEV / "typed"
    shutil.rmtree(tree, ignore_errors=True)
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]
    for package, folder in (settings["package-dir"] | {n: n for n in _SCRIPT_FOLDERS}).items():
        for path in (ROOT / folder).rglob("*.py*"):
            if path.suffix in (".py", ".pyi"):
                link = tree.joinpath(*package.split("."), path.relative_to(ROOT / folder))
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path)
    return tree


def _passes(*module_and_arguments: str, cwd: Path = ROOT) -> bool:
    command = [sys.executable, "-m", *module_and_arguments]
    return subprocess.run(command, cwd=cwd, check=False).returncode == 0


def _imports_follow_the_table() -> bool:
    found = imports.violations(ROOT)
    print("\n".join(found) or "Imports follow the table")
    return not found


def main() -> None:
    mypy = ("mypy", f"--config-file={ROOT / 'pyproject.toml'}", f"--cache-dir={DEV / 'mypy'}")
    results = {
        "format": _passes("ruff", "format", "--check"),
        "lint": _passes("ruff", "check"),
        "types": _passes(*mypy, "--explicit-package-bases", ".", cwd=_installed_shape()),
        "imports": _imports_follow_the_table(),
        "stubs": _passes("tools.stubs", "--check"),
    }
    if failed := [name for name, passed in results.items() if not passed]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
