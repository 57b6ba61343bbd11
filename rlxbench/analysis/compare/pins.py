"""Finding the changed pins that a comparison has not applied, among the packages that the measured code imports."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from rlxbench.analysis.compare.comparison import Gap
from rlxbench.project.git.repository import Repository
from rlxbench.project.settings.conf import DEPENDENCIES
from rlxbench.project.text import decode

# Only a package that is imported counts, so a file that merely looks like one of these does no harm.
_MAY_HOLD_PINS = re.compile(r"\.(txt|in|pip|toml|cfg|lock|ya?ml)$|(^|/)(setup\.py|Pipfile)$")
_LOCK_FILE = re.compile(r"\.lock$|(^|/)(pylock[^/]*\.toml|conda-lock\.yml)$")
_COMMENT = re.compile(r"(^|\s)#.*", re.MULTILINE)
_NAME = r"(?<![\w./-])(?P<name>\w[\w.-]*)"
_LIMIT = r"(?:===?|[<>]=?|[~!]=) ?\d[\w.*+!-]*"
_PIN_FORMS = [
    re.compile(form, re.MULTILINE)
    for form in (
        # torch[opt]>=2.7,<3
        rf"{_NAME}(?:\[[\w, -]*\])? *\(?(?P<pin>{_LIMIT}(?: *, *{_LIMIT})*|@ ?\w[\w+]*:[^\s\"']+)",
        r"(?P<pin>\w[\w+]*://\S+)#egg=(?P<name>[\w.-]+)",
        rf"(?<=- ){_NAME}=(?P<pin>\d[\w.*]*)",  # conda's numpy=2.1
        # Poetry's numpy = "^2.1"
        rf"^{_NAME} *= *(?:\{{.*\b(?:version|rev|tag) *= *)?\"(?P<pin>[\^~<>=]*[\da-fv][^\"]*)\"",
    )
]
_LOCKED_FORMS = [
    re.compile(r'^name = "(?P<name>[^"]+)"\nversion = "(?P<pin>[^"]+)"', re.MULTILINE),
    re.compile(r"/(?P<name>[\w.-]+?)-(?P<pin>\d[\w.!+]*)-[^/\s]*\.(?:conda|tar\.bz2|whl)$", re.MULTILINE),
]
_REMEDY = (
    f'`gate --own-dependencies` and "{DEPENDENCIES}": true in asv.conf.json install what the project declares. '
    "For a pin in another file, set that key to a list of files that pip can read."
)
_CONDA_NAMES = {"pytorch": "torch"}
_UPPER_LIMITS = ("==", "===", "<", "<=", "~=")


class Imported(NamedTuple):
    """What one side's measured code imported."""

    versions: Mapping[str, str | None]  # by the package's standard name; None where that is not known
    own: Collection[str]  # the packages that were installed for the commit


class ChangedPin(NamedTuple):
    """What one file asks of one package on each side. A file may give several alternatives, or none."""

    package: str
    file: str
    sides: Sequence[frozenset[str]]

    def __str__(self) -> str:
        before, after = (" or ".join(sorted(pins)) or "any version" for pins in self.sides)
        return f"{self.package} from {before} to {after} in {self.file}"


def changed_pins(repository: Repository, base: str, head: str) -> Iterator[ChangedPin]:
    """Yield each pin that differs, unless it has only moved to another file."""
    # The files are read whole, since git gives no diff of one in UTF-16.
    by_file = {
        path: [_pins_in(path, repository.file_at(commit, path) or b"") for commit in (base, head)]
        for path in filter(_MAY_HOLD_PINS.search, repository.changed_files(base, head))
    }

    def in_all_files(package: str, side: int) -> set[str]:
        return {pin for sides in by_file.values() for pin in sides[side].get(package, ())}

    for path, (before, after) in by_file.items():
        for package in sorted(before.keys() | after.keys()):
            is_in_both = before[package] and after[package]
            has_moved = not is_in_both and in_all_files(package, 0) == in_all_files(package, 1)
            if before[package] != after[package] and not has_moved:
                yield ChangedPin(package, path, [frozenset(before[package]), frozenset(after[package])])


def unapplied_pins(repository: Repository, base: str, head: str, imported: Sequence[Imported]) -> list[Gap]:
    """Return a gap for each imported package that did not run as a changed pin asks, given what each side imported."""
    gaps = {}
    for pin in changed_pins(repository, base, head):
        if not _is_applied(pin, imported):
            gaps[pin.package] = Gap(f"pin of {pin.package}", f"A pin changed, and was not applied: {pin}. {_REMEDY}")
    return list(gaps.values())


def _is_applied(pin: ChangedPin, imported: Sequence[Imported]) -> bool:
    using = [(pins, side) for pins, side in zip(pin.sides, imported, strict=True) if pin.package in side.versions]
    is_own = all(pin.package in side.own for _, side in using)
    has_two_versions = len({side.versions[pin.package] for _, side in using}) == 2
    try:
        specifiers = [[SpecifierSet(each) for each in pins] for pins, _ in using]
        for alternatives, (_, side) in zip(specifiers, using, strict=True):
            version = side.versions[pin.package]
            if alternatives and not (version and any(each.contains(version, True) for each in alternatives)):
                return False
    except (InvalidSpecifier, InvalidVersion):  # Only an installer can read it.
        return is_own and (has_two_versions or any("://" in each for pins in pin.sides for each in pins))
    # The rig's version may suit both sides, and still not be what either would get. A lower limit changes nothing.
    upper_limits = {
        frozenset(limit for each in of for limit in each if limit.operator in _UPPER_LIMITS) for of in specifiers
    }
    return is_own or has_two_versions or len(upper_limits) < 2


def _pins_in(path: str, content: bytes) -> dict[str, set[str]]:
    """Return the pins in a file, by the standard name of their package."""
    text = "\n".join(decode(content, errors="replace").splitlines())
    pins: dict[str, set[str]] = defaultdict(set)
    for name, pin in _locked(path, text) if _LOCK_FILE.search(path) else _required(text):
        pins[canonicalize_name(_CONDA_NAMES.get(name, name))].add(_as_pip_has_it(pin.replace(" ", "")))
    return pins


def _as_pip_has_it(pin: str) -> str:
    """Poetry's ^1.2 keeps the first number that is not zero, and its ~1.2.3 keeps the first two."""
    if poetrys := re.fullmatch(r"([\^~])(\d+(?:\.\d+)*)", pin):
        numbers = list(map(int, poetrys[2].split(".")))
        last = len(numbers) - 1
        kept = min(1, last) if poetrys[1] == "~" else next((at for at, number in enumerate(numbers) if number), last)
        return f">={poetrys[2]},<{'.'.join(map(str, [*numbers[:kept], numbers[kept] + 1]))}"
    return f"=={pin}" if pin[:1].isdecimal() else pin


def _required(text: str) -> Iterator[tuple[str, str]]:
    text = _COMMENT.sub("", text)
    return ((match["name"], match["pin"]) for form in _PIN_FORMS for match in form.finditer(text))


def _locked(path: str, text: str) -> Iterator[tuple[str, str]]:
    if path.endswith("Pipfile.lock"):
        yield from re.findall(r'"([\w.-]+)": \{[^{}]*"version": "==([^"]+)"', text)
    yield from ((match["name"], match["pin"]) for form in _LOCKED_FORMS for match in form.finditer(text))
