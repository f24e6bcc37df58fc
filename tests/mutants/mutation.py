"""What run.py and devices.py share: putting bugs behind a switch in a copy of the tree, and building that."""

import argparse
import json
import os
import subprocess
import sys
import time
import tomllib
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve()
SCRATCH = TARGET / "mutants"

SWITCH = """
extern crate std;

fn bug(name: &str) -> bool {
    static CHOSEN: std::sync::OnceLock<Option<std::string::String>> = std::sync::OnceLock::new();
    CHOSEN.get_or_init(|| std::env::var("RDT_BUG").ok()).as_deref() == Some(name)
}
"""


class Failure(Exception):
    """Something that the script requires does not hold."""


@dataclass(frozen=True)
class Edit:
    file: str
    find: str
    replace: str
    within: str | None = None


@dataclass(frozen=True)
class Bug:
    name: str
    mistake: str
    edits: list[Edit]


@dataclass(frozen=True)
class Site:
    """Where an edit applies in the unchanged file."""

    start: int
    end: int
    bug: str
    replace: str


B = TypeVar("B", bound=Bug)
T = TypeVar("T")


def read_bugs(kind: type[B], folder: str) -> list[B]:
    files = sorted(Path(__file__).with_name(folder).glob("*.toml"))
    bugs: dict[str, B] = {}
    for entry in [entry for file in files for entry in tomllib.loads(file.read_text())["bug"]]:
        try:
            bug = kind(**{**entry, "edits": [Edit(**edit) for edit in entry.get("edits", [])]})
        except TypeError as error:
            raise Failure(f"{entry.get('name', 'a bug with no name')}: {error}") from error
        if bug.name in bugs or not bug.edits:
            raise Failure(f"{bug.name}: a bug needs a name of its own and an edit")
        bugs[bug.name] = bug
    return list(bugs.values())


def position(text: str, part: str, place: str) -> int:
    if (count := text.count(part)) != 1:
        raise Failure(f"{place} has {count} matches, not 1, of {part!r}")
    return text.index(part)


def locate(crate: Path, bug: Bug, edit: Edit) -> Site:
    path = crate / edit.file
    if not (ROOT / path).is_file():
        raise Failure(f"{bug.name}: there is no {path}")
    context = edit.within or edit.find
    start = position((ROOT / path).read_text(), context, f"{bug.name}: {path}")
    start += position(context, edit.find, f"{bug.name}: `within`")
    return Site(start, start + len(edit.find), bug.name, edit.replace)


def switched(text: str, sites: list[Site]) -> str:
    """Turns the code at each site into `if bug { replacement } else { code }`. Sites may lie inside each other."""
    sites = sorted(sites, key=lambda site: (site.start, -site.end))
    for outer, inner in combinations(sites, 2):
        if inner.start < outer.end < inner.end:
            raise Failure(f"edits of {outer.bug} and {inner.bug} overlap, and neither holds the other")
    insertions: defaultdict[int, str] = defaultdict(str)
    for site in reversed(sites):
        insertions[site.end] += " });" if text[site.end - 1] == ";" else " })"
    for site in sites:
        insertions[site.start] += f'(if crate::bug("{site.bug}") {{ {site.replace} }} else {{ '
    for at in sorted(insertions, reverse=True):
        text = text[:at] + insertions[at] + text[at:]
    return text


def mutate(crate: Path, binary: str, bugs: Sequence[Bug]) -> dict[Path, str]:
    """The text of each file that differs in the copy. `crate` is the folder of the sources that the bugs edit."""
    sites: defaultdict[Path, list[Site]] = defaultdict(list)
    stale = []
    for bug in bugs:
        for edit in bug.edits:
            try:
                sites[crate / edit.file].append(locate(crate, bug, edit))
            except Failure as failure:
                stale.append(str(failure))
    if stale:
        raise Failure("\n".join(stale))
    files = {path: switched((ROOT / path).read_text(), found) for path, found in sites.items()}

    library = crate / "lib.rs"
    files[library] = "#![allow(warnings)]\n" + files.get(library, (ROOT / library).read_text()) + SWITCH
    # The copy shares the target folder, for Wasmtime's sake. With the same version, Cargo would take its crates
    # for the real ones.
    workspace = (ROOT / "Cargo.toml").read_text()
    version = f'\nversion = "{tomllib.loads(workspace)["workspace"]["package"]["version"]}'
    position(workspace, version, "Cargo.toml")
    files[Path("Cargo.toml")] = workspace.replace(version, version + "+mutants")
    cli = Path("host/cli/Cargo.toml")
    files[cli] = (ROOT / cli).read_text() + f'\n[[bin]]\nname = "{binary}"\npath = "src/main.rs"\n'
    return files


def copy_tree(tree: Path, changed: dict[Path, str]) -> None:
    """Leaves alone what is already right, so that Cargo rebuilds no more than it must."""
    listing = subprocess.check_output(["git", "ls-files", "-z", "-co", "--exclude-standard"], cwd=ROOT, text=True)
    paths = {Path(name) for name in listing.split("\0") if name and (ROOT / name).exists()}
    for old in list(tree.rglob("*")):
        if old.is_symlink() or (old.is_file() and old.relative_to(tree) not in paths):
            old.unlink()
    for path in paths:
        source, copy = ROOT / path, tree / path
        copy.parent.mkdir(parents=True, exist_ok=True)
        if source.is_symlink():
            copy.symlink_to(source.readlink())
            continue
        content = changed[path].encode() if path in changed else source.read_bytes()
        if not copy.exists() or copy.read_bytes() != content:
            copy.write_bytes(content)


def build(changed: dict[Path, str], targets: list[str]) -> dict[str, Path]:
    """Gives each executable by the name of its target."""
    tree = SCRATCH / "tree"
    copy_tree(tree, changed)
    command = ["cargo", "build", "--release", "--message-format=json-render-diagnostics", "--target-dir", str(TARGET)]
    done = subprocess.run([*command, *targets], cwd=tree, stdout=subprocess.PIPE, text=True, check=False)
    if done.returncode != 0:
        raise Failure(f"the copy in {tree} does not build")
    messages = [json.loads(line) for line in done.stdout.splitlines()]
    return {it["target"]["name"]: Path(it["executable"]) for it in messages if it.get("executable")}


def each_at_once(bugs: Sequence[B], hunt: Callable[[B], T], describe: Callable[[T], str]) -> dict[str, T]:
    """Hunts one bug on each core, and gives the results of the hunts that did not fail."""
    catches = {}

    def attempt(bug: B) -> None:
        start = time.monotonic()
        try:
            catches[bug.name] = hunt(bug)
            news = describe(catches[bug.name])
        except Failure as failure:
            news = f"FAILED: {failure}"
        sys.stderr.write(f"{bug.name}: {news} ({time.monotonic() - start:.0f} s)\n")

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        list(pool.map(attempt, bugs))
    return catches


def new_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("names", nargs="*", metavar="BUG", help="the bugs to hunt (default: all)")
    parser.add_argument("--check", action="store_true", help="only check that every edit still applies")
    return parser


def choose(parser: argparse.ArgumentParser, bugs: Sequence[B], names: Sequence[str]) -> list[B]:
    if unknown := set(names) - {bug.name for bug in bugs}:
        parser.error(f"there is no bug {', '.join(sorted(unknown))}")
    return [bug for bug in bugs if bug.name in names or not names]
