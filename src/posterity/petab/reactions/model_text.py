"""Reactions as Antimony or SBML, in a text or a file, into an SBML file and its `Model`."""

import os
import re
import threading
from pathlib import Path
from typing import Any

from posterity.errors import InputError
from posterity.kinetics.model import Model
from posterity.petab.tables import read_bytes, read_text
from posterity.text import printable, quoted

_FILE_NAME = re.compile(r"(?i)[^\n;=]*\.(xml|sbml|ant|antimony|txt)|[^\n;=>]+")
_FUNCTIONS = (
    "bernoulli|binomial|cauchy|chisquare|delay|exponential|gamma|laplace|lognormal|max|min|normal|"
    "poisson|power|rayleigh|rem|root|sec|uniform"
)
_KEYWORDS = "DNA|area|gene|length|volume"
"""Antimony reserves these and its functions, which modellers use as names: `gamma` above all."""
_DISGUISE = "_as_a_name"
_ANTIMONY = threading.Lock()
"""The library keeps the model that it has read in global variables."""


def read_model(model: Any, scratch: Path) -> tuple[Path, Model]:
    """The SBML file, which is the user's own or is written to `scratch`, and what it holds."""
    from posterity.kinetics.sbml import read_sbml

    if not isinstance(model, str | os.PathLike):
        kinds = "Antimony text, or the path of an Antimony or SBML file"
        raise InputError(f"model must be {kinds}, not {type(model).__name__}")
    path = Path(model) if is_file_name(model) else None
    if path and _is_xml(read_bytes(path)[:1000].replace(b"\0", b"").decode("latin-1")):
        return path, read_sbml(path)
    text = read_text(path) if path else str(model)
    try:
        if not text.strip():
            raise InputError("it is empty")
        sbml = text.lstrip() if _is_xml(text) else _from_antimony(text, path)
        scratch.write_bytes(sbml.encode())
        return scratch, read_sbml(scratch)
    except InputError as error:
        why = str(error).removeprefix(f"{scratch}: ")
        raise type(error)(f"{path or 'model'}: {why}") from None


def is_file_name(model: str | os.PathLike[str]) -> bool:
    """Reactions and rules always have an arrow, a semicolon or an equals sign."""
    return not isinstance(model, str) or bool(_FILE_NAME.fullmatch(model)) or os.path.isfile(model)


def _is_xml(text: str) -> bool:
    return bool(re.match(r"[^\w#/]*<[?!\w]", text.lstrip("\ufeff\xef\xbb\xbf\xff\xfe")))


def _from_antimony(text: str, path: Path | None) -> str:
    _refuse_other_letters(text)
    text = re.sub(r"(?<![/*])\*\*(?![/*])", "^", _disguised(text, _FUNCTIONS))
    try:
        sbml = _translated(text, path)
    except InputError as first:
        try:
            sbml = _translated(_disguised(text, _KEYWORDS), path)
        except InputError as second:
            # The keywords are to blame for the first error only if it has moved.
            raise (first if str(first)[:12] == str(second)[:12] else second) from None
    return _starting_empty(sbml.replace(_DISGUISE, ""))


def _disguised(text: str, names: str) -> str:
    return re.sub(rf"\b({names})\b(?! *\()", rf"\1{_DISGUISE}", text)


def _refuse_other_letters(text: str) -> None:
    """The library's message about one would be cut off within the letter."""
    unread = r'(?s)"[^"\n]*"|/\*.*?\*/|```.*?```|(?:#|//)[^\n]*'
    code = re.sub(unread, lambda found: "\n" * found[0].count("\n"), text)
    if found := re.search(r"[^\t\n\r -~]", code) or re.search("\0", text):
        line = found.string.count("\n", 0, found.start()) + 1
        raise InputError(f"line {line}: Antimony is plain ASCII, and has no {found[0]!r}")


def _translated(text: str, path: Path | None) -> str:
    import antimony

    with _ANTIMONY:
        antimony.clearPreviousLoads()
        antimony.clearDirectories()
        if path:
            antimony.addDirectory(str(path.resolve().parent))
        if antimony.loadAntimonyString(text) < 0:
            raise InputError(_message(antimony.getLastError(), text))
        return antimony.getSBMLString(antimony.getMainModuleName())


def _message(error: str, text: str) -> str:
    """One line: where, what stands there, and the library's reason."""
    error, lines = error.replace(_DISGUISE, ""), text.replace(_DISGUISE, "").split("\n")
    if "from libSBML:" in error:
        # The last line of the first message is the one about this model.
        first = error.partition("libSBML:")[2].strip().split("\n\n")[0]
        return printable(first.split("\n")[-1].strip())
    found = re.match(r"(?s)Error in model string, line (\d+):(.*)", error)
    why = printable(" ".join((found[2] if found else error).split()))[:300]
    if not found or not 1 <= int(found[1]) <= len(lines):
        return why
    line = lines[int(found[1]) - 1].strip()
    hint = (
        "; a reaction is written as A -> B; k * A" if "syntax error" in why and ">" in line else ""
    )
    return f"line {found[1]}, {quoted(line)}: {why}{hint}"


def _starting_empty(sbml: str) -> str:
    """A state that the text gives no initial value starts at 0."""
    import libsbml

    document = libsbml.readSBMLFromString(sbml)
    model = document.getModel()
    for species in model.getListOfSpecies():
        if not (species.isSetInitialAmount() or species.isSetInitialConcentration()):
            species.setInitialConcentration(0)
    for rule in model.getListOfRules():
        state = model.getParameter(rule.getVariable()) if rule.isRate() else None
        if state is not None and not state.isSetValue():
            state.setValue(0)
    return libsbml.writeSBMLToString(document)
