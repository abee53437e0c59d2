"""The YAML file that lists a problem's files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from posterity.errors import InputError, UnsupportedError
from posterity.petab.tables import IDENTIFIER, read_text
from posterity.tables.workbooks import is_workbook
from posterity.text import quoted, suggestion

MAX_YAML_CHARACTERS = 200_000
MAX_YAML_ALIASES = 12

_TABLE_KEYS = ("measurement_files", "observable_files", "condition_files", "mapping_files")
_V1_KEYS = ("format_version", "parameter_file", "problems", "extensions")
_V1_PROBLEM_KEYS = (*_TABLE_KEYS, "sbml_files")
_UNREAD_KEYS = ("visualization_files", "simulation_files")
_V2_KEYS = (
    *_TABLE_KEYS,
    *("format_version", "id", "parameter_files", "model_files", "experiment_files", "extensions"),
)


@dataclass(frozen=True)
class FileSet:
    """Models, by their identifiers, and the tables that describe experiments on them."""

    models: Mapping[str, Path]
    measurements: Sequence[Path]
    observables: Sequence[Path]
    conditions: Sequence[Path]
    experiments: Sequence[Path]
    mappings: Sequence[Path]


@dataclass(frozen=True)
class Manifest:
    """Version 2 has one set of files. Version 1 may have several, which share the parameters."""

    path: Path
    version: int
    parameters: Sequence[Path]
    file_sets: Sequence[FileSet]
    visualizations: Sequence[Path] = ()
    """Only plots read these, so a fault in them never stops a load."""
    arguments: Mapping[str, Any] | None = None
    """Those of `from_model`, if it wrote the tables. They then take a few liberties with PEtab."""


def read_manifest(path: Path) -> Manifest:
    """Read a PEtab YAML file. The files that it names must be local."""
    top = _YamlSection(path, "the file", _parsed(path, read_text(path)))
    version = top.text("format_version").split(".")[0]
    _refuse_extensions(top)
    if version == "1":
        top.allow(_V1_KEYS)
        problems = top.sections("problems")
        file_sets, plots = list(map(_v1_files, problems)), _visualizations(top, *problems)
        return Manifest(path, 1, top.paths("parameter_file"), file_sets, plots)
    if version == "2":
        top.allow(_V2_KEYS, strictly=True)
        if "id" in top.content:
            top.identifier("id", top.text("id"))
        parameters = top.paths("parameter_files")
        return Manifest(path, 2, parameters, [_tables(top, _v2_models(top))], _visualizations(top))
    raise UnsupportedError(f"{path}: format_version {quoted(version)} is neither 1 nor 2")


class _Loader(yaml.BaseLoader):
    """Keeps each value as text, and refuses a repeated key rather than dropping its first value."""

    aliases = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        # Aliases of aliases grow exponentially.
        self.aliases += self.check_event(yaml.AliasEvent)
        if self.aliases > MAX_YAML_ALIASES:
            problem = f"more aliases than the limit of {MAX_YAML_ALIASES}"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=self.get_mark())
        return super().compose_node(parent, index)

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key is repeated", problem_mark=node.start_mark)
        return mapping


def _parsed(path: Path, text: str) -> object:
    if len(text) > MAX_YAML_CHARACTERS:
        raise InputError(f"{path}: longer than the limit of {MAX_YAML_CHARACTERS:,} characters")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path}: not a PEtab YAML file") from None


class _YamlSection:
    def __init__(self, path: Path, name: str, content: object) -> None:
        self.path, self.name = path, name
        if not isinstance(content, dict):
            raise self.error(f"{name} must hold 'key: value' lines; is this a PEtab YAML file?")
        self.content = {key: value for key, value in content.items() if value not in _NOTHING}

    def error(self, message: str) -> InputError:
        return InputError(f"{self.path}: {message}")

    def identifier(self, key: str, name: str) -> None:
        if not IDENTIFIER.fullmatch(name):
            raise self.error(f"{quoted(name)} in '{key}' is not a valid identifier")

    def allow(self, keys: Sequence[str], strictly: bool = False) -> None:
        """Refuse other keys: all, or those that seem to list files, which would go unread."""
        for key in sorted(self.content.keys() - {*keys, *_UNREAD_KEYS}):
            lists_files = re.search(r"(?<![a-z])files?$|(?<![A-Z])Files?$", key)
            if strictly or lists_files or suggestion(key, keys, 0.8):
                raise self.error(f"unknown key {quoted(key)}{suggestion(key, keys)}")

    def get(self, key: str) -> Any:
        if key not in self.content:
            raise self.error(f"{self.name} has no '{key}'")
        return self.content[key]

    def text(self, key: str) -> str:
        if not isinstance(value := self.get(key), str):
            raise self.error(f"'{key}' must be a single value")
        return value

    def listed(self, key: str) -> list[Any]:
        value = self.get(key)
        return value if isinstance(value, list) else [value]

    def sections(self, key: str) -> list["_YamlSection"]:
        return [_YamlSection(self.path, f"an entry of '{key}'", item) for item in self.listed(key)]

    def named_sections(self, key: str) -> dict[str, "_YamlSection"]:
        entries = _YamlSection(self.path, f"'{key}'", self.get(key)).content
        return {name: _YamlSection(self.path, quoted(name), item) for name, item in entries.items()}

    def paths(self, key: str, *, required: bool = True) -> list[Path]:
        if not required and key not in self.content:
            return []
        paths = [self._local_path(key, name) for name in self.listed(key)]
        if len(set(paths)) < len(paths):
            raise self.error(f"'{key}' names a file twice")
        return paths

    def _local_path(self, key: str, name: object) -> Path:
        if not isinstance(name, str) or "\0" in name or "%00" in name:
            raise self.error(f"'{key}' must list file names")
        name = _from_file_url(name) if name.lower().startswith("file:") else name
        # Two leading slashes name a network share on Windows.
        if re.match(r"[A-Za-z][A-Za-z0-9+.-]+://|[/\\]{2}", name):
            raise UnsupportedError(
                f"{self.path}: {quoted(name)} is a network address, and Posterity fetches nothing; "
                "download the file and give its path"
            )
        if is_workbook(path := self.path.parent / name):
            raise self.error(f"{quoted(name)} is a workbook; save its table as tab-separated text")
        return path


_NOTHING: tuple[object, ...] = ("", "null", "~", [], {})


def _from_file_url(url: str) -> str:
    """The path in a `file:` URL. One that names another host stays as it is."""
    from urllib.request import url2pathname

    host, path = re.findall(r"(?is)file:(?://([^/]*))?(.*)", url)[0]
    return url2pathname(path) if host.lower() in ("", "localhost") else url


def _refuse_extensions(top: _YamlSection) -> None:
    extensions = top.named_sections("extensions") if "extensions" in top.content else {}
    for name, extension in extensions.items():
        if extension.content.get("required") not in ("false", "False", "FALSE"):
            raise UnsupportedError(f"{top.path}: the extension {quoted(name)} is not supported")


def _visualizations(*sections: _YamlSection) -> list[Path]:
    paths: list[Path] = []
    for section in sections:
        try:
            paths += section.paths("visualization_files", required=False)
        except InputError:  # A folder stands in, so that the plots warn of an unreadable table.
            paths.append(section.path.parent)
    return list(dict.fromkeys(paths))


def _v1_files(problem: _YamlSection) -> FileSet:
    problem.allow(_V1_PROBLEM_KEYS)
    model, *others = problem.paths("sbml_files")
    if others:
        raise problem.error("version 1 takes one model in each entry of 'problems'")
    return _tables(problem, {"": model})


def _v2_models(top: _YamlSection) -> dict[str, Path]:
    models = {}
    for name, model in top.named_sections("model_files").items():
        if (language := model.text("language")).lower() != "sbml":
            raise UnsupportedError(f"{top.path}: models in {quoted(language)} are not supported")
        top.identifier("model_files", name)
        model.text("location")
        models[name] = model.paths("location")[0]
    return models


def _tables(section: _YamlSection, models: Mapping[str, Path]) -> FileSet:
    return FileSet(
        models,
        measurements=section.paths("measurement_files"),
        observables=section.paths("observable_files"),
        conditions=section.paths("condition_files", required=False),
        experiments=section.paths("experiment_files", required=False),
        mappings=section.paths("mapping_files", required=False),
    )
