"""What stored values were made from, beyond the fingerprint, and whether that has changed."""

import dataclasses
import itertools
import json
import os
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from posterity.archive import replacing
from posterity.errors import InputError
from posterity.simulation.inspection import file_use
from posterity.simulation.inspection.dependencies import LABELS, Dependencies
from posterity.simulation.inspection.file_use import Stamp, stamp
from posterity.simulation.inspection.object_graph import digest, is_in_library
from posterity.simulation.jobs.chunks import Outcome
from posterity.simulation.spec import ProblemSpec

FORMAT = 1
FILE = "provenance.json"

_ABSENT = "absent"
_LARGEST_HASHED = 2**30
_MOST_WORDS, _MOST_FOLDERS, _LONGEST_WORD, _LONGEST_SCRIPT = 2000, 10, 1000, 2**18


@dataclass
class Record:
    """What is stored about the values of one function."""

    files: dict[str, str] = field(default_factory=dict)
    """The checksum of each file that it used."""
    settings: dict[str, str] = field(default_factory=dict)
    state: str = ""
    unseen: str = ""
    """These three are as in `Dependencies`, for all the runs that added values."""
    overwrite: bool = False
    """Whether the last of those runs was told to overwrite."""
    finished: bool = False
    """Whether it came to its end."""

    @classmethod
    def new(cls, dependencies: Dependencies, overwrite: bool) -> "Record":
        return cls(
            {}, dict(dependencies.settings), dependencies.state, dependencies.unseen, overwrite
        )

    @classmethod
    def unrecorded(cls, dependencies: Dependencies) -> "Record":
        """For values from 0.1.0, which kept no record and did not match labels."""
        record = cls.new(dependencies, overwrite=False)
        record.settings.pop(LABELS, None)
        if dependencies.may_read:
            record.unseen = "may have read files of which there is no record"
        return record


@dataclass
class Provenance:
    """The contents of provenance.json."""

    problem: dict[str, str] = field(default_factory=dict)
    """A hash of each part of the fingerprint, to tell the user which one differs."""
    records: dict[str, Record] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> "Provenance":
        """Empty if the file is missing or damaged: then nothing is known."""
        try:
            stored = json.loads((folder / FILE).read_bytes())
            if stored["format"] <= FORMAT:
                records = {name: Record(**each) for name, each in stored["records"].items()}
                return cls(dict(stored["problem"]), records)
        except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
            return cls()
        raise InputError(f"{folder / FILE} has format {stored['format']}; upgrade Posterity")

    def write(self, folder: Path) -> None:
        with replacing(folder / FILE) as scratch:
            record = {"format": FORMAT, **dataclasses.asdict(self)}
            scratch.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")


def parts_of(problem: ProblemSpec) -> dict[str, str]:
    parts: dict[str, Any] = {
        "prior": (problem.prior.names, problem.prior_draws()),
        "shape": repr((problem.data_shape, problem.replicates)),
        "batches": problem.batch_size,
        "version": problem.version,
        "kind": problem.compiled,
    }
    if problem.covariates is not None:
        parts["covariates"] = problem.covariates
    if problem.version is None and not problem.compiled:
        parts |= {"simulator": problem.simulator, "summary": problem.summary}
        parts["python"] = sys.version_info[:2]
    return {name: digest(part)[:16] for name, part in parts.items()}


def difference(stored: dict[str, str], problem: ProblemSpec) -> str:
    """In words, why another fingerprint is not this problem's."""
    if not stored:
        return "its prior, simulator, summary or the shape of its data differs"
    now = parts_of(problem)
    if stored.get("kind") != now["kind"]:
        return "one is a PEtab problem, and the other is written in Python"
    causes = {
        "prior": "the prior differs",
        "shape": "the shape of the data differs",
        "covariates": "the covariates differ",
        "version": "its version differs",
        "python": "another version of Python made them",
        "simulator": "the simulator's code, or a value that it uses, differs",
        "summary": "the summary's code, or a value that it uses, differs",
        "batches": "batched or batch_size differs",
    }
    for name, cause in causes.items():
        if name in stored and name in now and stored[name] != now[name]:
            return cause
    if problem.compiled:
        return "the model, the experiments, the noise, a prior or the solver's options differ"
    return "the labels of the data, or the shape of their summary, differ"


class Tracker:
    """Holds a `Record` against the present, and adds to it what this run's calls use."""

    def __init__(self, record: Record, dependencies: Dependencies, is_versioned: bool) -> None:
        self.record, self._dependencies, self._is_versioned = record, dependencies, is_versioned
        self._started = time.time_ns()
        self._stamps: dict[str, Stamp] = {}
        self._has_looked_for_names = False

    def changed_file(self) -> str | None:
        for path, checksum in self.record.files.items():
            self._stamps[path] = stamp(path)
            # A version is the documented way to use a temporary path.
            is_temporary = self._is_versioned and self._stamps[path] is None
            if not is_temporary and _checksum(path) != checksum:
                return path
        return None

    def changed_setting(self) -> str:
        changed = self._changed_settings()
        return f"{changed[0]} has changed" if changed and not self._is_versioned else ""

    def unseen(self) -> str:
        """Why the record cannot show that the values are current; or nothing."""
        return "" if self._is_versioned else self.record.unseen or self._unseen_now()

    def add(self, outcome: Outcome, name: str) -> None:
        # From here on, values from before and after a change lie together.
        self.record.settings |= dict.fromkeys(self._changed_settings(), "changed")
        self._mark_unseen(self._unseen_now())
        for (use, path), seen in outcome.inputs.items():
            if use in (file_use.RAN, file_use.TOO_MANY):
                self._mark_unseen(use)
            elif use == file_use.WROTE:
                if self.record.files.pop(path, None):
                    self._mark_unseen(f"both reads and writes {path}")
            elif (file_use.WROTE, path) in outcome.inputs:
                self._mark_unseen(f"both reads and writes {path}")
            elif seen is None and outcome.traceback:
                # Supplying the file may be how the user mends the exception.
                self._mark_unseen(f"looked for {path} in vain")
            elif path not in self.record.files:
                self._add_file(path, seen)
                if use == file_use.NAMED and path in self.record.files:
                    self._add_named([path, _script(path)])
            elif use == file_use.READ and seen != self._stamps.get(path):
                self._refuse_edit(path, name)
        if self.record.unseen and not self._has_looked_for_names:
            self._has_looked_for_names = True
            self._add_named(self._dependencies.texts)

    def _changed_settings(self) -> list[str]:
        before, now = self.record.settings, self._dependencies.settings
        return sorted(name for name in {*before, *now} if before.get(name) != now.get(name))

    def _unseen_now(self) -> str:
        is_same = self.record.state == self._dependencies.state
        return self._dependencies.unseen or (
            "" if is_same else "uses an object that may have changed"
        )

    def _add_named(self, texts: Iterable[str]) -> None:
        for path in _named_files(texts) - self.record.files.keys():
            self._add_file(path, stamp(path))

    def _add_file(self, path: str, seen: Stamp) -> None:
        """A file newer than the run is an output. One whose stamp differs is on another machine."""
        if seen != stamp(path) or (seen is not None and seen[1] >= self._started):
            self._mark_unseen(f"reads {path}, which is new or on another machine")
        elif seen is not None and not (os.path.isfile(path) and os.access(path, os.R_OK)):
            self._mark_unseen(f"reads {path}, which is not a plain file")
        elif len(self.record.files) >= file_use.MOST_INPUTS:
            self._mark_unseen(file_use.TOO_MANY)
        else:
            self.record.files[path], self._stamps[path] = _checksum(path), seen

    def _refuse_edit(self, path: str, name: str) -> None:
        self._stamps[path] = stamp(path)
        if _checksum(path) != self.record.files[path]:
            raise InputError(
                f"{path} changed while {name} was using it. Restore it and the same command "
                "resumes, or pass --overwrite (overwrite=True) to start afresh"
            )

    def _mark_unseen(self, reason: str) -> None:
        self.record.unseen = self.record.unseen or reason


def _named_files(texts: Iterable[str]) -> set[str]:
    """The files that these texts name, by themselves or within a folder that they name."""
    words = {word for text in texts for word in file_use.words(text) if len(word) < _LONGEST_WORD}
    words = set(sorted(words, key=lambda word: ("." not in word, word))[:_MOST_WORDS])
    folders = {word for word in words if os.path.isdir(word) and word.strip("./")}
    folders |= {os.path.dirname(word) for word in words if os.path.isfile(word)}
    paths = itertools.product(["", *sorted(folders)[:_MOST_FOLDERS]], words)
    files = filter(os.path.isfile, itertools.starmap(os.path.join, paths))
    # The fingerprint covers the function's own source, whose comments may change.
    return {os.path.normpath(f) for f in files if not (f.endswith(".py") or is_in_library(f))}


def _script(path: str) -> str:
    """The text of a small file that a program was given. It may name the program's own inputs."""
    with open(path, "rb") as file:
        start = file.read(_LONGEST_SCRIPT)
    return "" if b"\0" in start else os.fsdecode(start)


def _checksum(path: str) -> str:
    seen = stamp(path)
    if seen is None or not os.path.isfile(path):
        return _ABSENT
    if seen[0] > _LARGEST_HASHED:
        return repr(seen)
    return file_use.file_checksum(path)
