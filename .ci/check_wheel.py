"""Checks that a wheel holds all of this checkout's two packages, one native module, the command, and nothing else."""

import sys
from pathlib import Path
from zipfile import ZipFile

SOURCES = Path(__file__).resolve().parents[1] / "python"


def check(path: Path) -> list[str]:
    wanted = {
        file.relative_to(SOURCES).as_posix()
        for package in ("tinsmith", "keras_tinsmith")
        for file in (SOURCES / package).rglob("*")
        if file.suffix in (".py", ".pyi", ".typed")
    }
    wanted.add("tinsmith/_native.pyd" if "-win" in path.name else "tinsmith/_native.abi3.so")
    with ZipFile(path) as wheel:
        names = wheel.namelist()
        commands = "".join(wheel.read(name).decode() for name in names if name.endswith("/entry_points.txt"))
    found = {name for name in names if ".dist-info/" not in name}
    faults = [f"lacks {name}" for name in sorted(wanted - found)] + [f"holds {name}" for name in sorted(found - wanted)]
    if "tinsmith.__main__:main" not in commands:
        faults.append("lacks the command")
    if "-cp311-abi3-" not in path.name:
        faults.append("is not for every Python from 3.11")
    return faults


if __name__ == "__main__":
    (wheel_path,) = map(Path, sys.argv[1:])
    sys.exit("\n".join(f"{wheel_path.name} {fault}" for fault in check(wheel_path)) or None)
