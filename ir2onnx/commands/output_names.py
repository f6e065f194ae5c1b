"""The names of output files, made from those of their sources."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from pathlib import Path

from irsource.errors import SourceError
from irsource.paths import NOT_UTF8

_SUFFIXES = re.compile(
    r"(?:\.(?:mlmodelc|mlpackage|mlmodel|mil|relay|txt|log|md|html?|zip|tar|tgz|gz|bz2|xz))+$",
    re.IGNORECASE,
)


def stem_of(source: Path) -> str:
    return NOT_UTF8.sub("_", _SUFFIXES.sub("", _model_path(source).name)) or "model"


def distinct_stems(sources: Sequence[Path], without_dots: bool = False) -> dict[Path, str]:
    """A name for each source. Those that would clash get their folder, their suffix or a number.

    Use `without_dots` where further files are named STEM.PART, which could be another's stem.
    """

    def clean(stem: str) -> str:
        return NOT_UTF8.sub("_", stem.replace(".", "_") if without_dots else stem)

    stems = {source: clean(stem_of(source)) for source in sources}
    details: list[Callable[[Path, str], str]] = [
        lambda path, stem: f"{path.parent.name}-{stem}",
        lambda path, stem: f"{stem}-{path.suffix[1:]}",
    ]
    for add_detail in details:
        for clashing in _clashes(stems):
            longer = {s: clean(add_detail(_model_path(s), stems[s]).strip("-")) for s in clashing}
            if len(set(map(_folded, longer.values()))) > 1:
                stems |= longer
    for _, *others in _clashes(stems):
        for source in others:
            taken = set(map(_folded, stems.values()))
            numbered = (f"{stems[source]}-{number}" for number in count(2))
            stems[source] = next(stem for stem in numbered if _folded(stem) not in taken)
    return stems


def make_folder(folder: Path, flag: str, file_suffixes: Iterable[str], hint: str) -> None:
    """Create the folder for many outputs, unless the user seems to mean a single file."""
    if not folder.is_dir() and (folder.exists() or folder.suffix.lower() in file_suffixes):
        raise SourceError(f"{flag} must be a folder here, but {folder} names a file", hint=hint)
    folder.mkdir(parents=True, exist_ok=True)


def _model_path(source: Path) -> Path:
    """A file inside a bundle, such as `model.mil`, goes by the bundle's name."""
    whole = source.resolve() if source.name in ("", "..") else source.absolute()
    bundles = [folder for folder in whole.parents if folder.suffix in (".mlmodelc", ".mlpackage")]
    return bundles[0] if bundles and not whole.is_dir() else whole


def _clashes(stems: dict[Path, str]) -> list[list[Path]]:
    counts = Counter(map(_folded, stems.values()))
    repeated = (name for name, times in counts.items() if times > 1)
    return [[s for s, stem in stems.items() if _folded(stem) == name] for name in repeated]


def _folded(stem: str) -> str:
    """Windows and macOS take names that differ only in these ways for one file."""
    return unicodedata.normalize("NFC", stem).casefold()
