"""Find experiment files: the built-in ones, and those in the user's own `experiments` folder."""

from importlib import resources
from pathlib import Path

from scalelab.definition.conversion import check_name

OWN_FOLDER = Path("experiments")
BUILT_IN = Path(str(resources.files("scalelab") / "experiments"))


def files_in(folder: Path) -> dict[str, Path]:
    return {path.stem: path for path in sorted(folder.glob("*.toml"), key=lambda path: path.stem)}


def every_experiment() -> dict[str, Path]:
    """Where the repository has its own experiments, those."""
    return files_in(OWN_FOLDER) or files_in(BUILT_IN)


def locate(name: str) -> Path:
    if name.lower().endswith(".toml") or "/" in name:
        return Path(name)
    known = files_in(BUILT_IN) | files_in(OWN_FOLDER)
    check_name(name, known, "experiment")
    return known[name]
