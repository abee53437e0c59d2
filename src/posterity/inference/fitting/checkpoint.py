"""A search's state on disk, so that a killed fit resumes and a higher limit carries on."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from posterity import archive
from posterity.arrays import Floats
from posterity.errors import InputError
from posterity.samplers.global_search import GlobalSearch

_KIND = "fit checkpoint"
_LAYOUT = 1
"""Of the search's state. Raise it whenever that changes."""
_COMPARED = 8

log = logging.getLogger("posterity")


@dataclass(frozen=True, eq=False)
class FitCheckpoint:
    """`signature` is a few start points, which tell the seed, the priors and the fixed values."""

    path: Path
    signature: Floats

    def save(self, search: GlobalSearch, seconds: float, evaluations: int) -> None:
        record = {"layout": _LAYOUT, "signature": self.signature, "search": search.state()}
        archive.save(self.path, _KIND, record | {"seconds": seconds, "evaluations": evaluations})

    def restore(self, search: GlobalSearch, overwrite: bool) -> tuple[float, int]:
        """Bring a new search to where the saved one was. Returns the time and work that took."""
        if not self.path.exists():
            return 0.0, 0
        record, fresh = archive.load(self.path, _KIND), search.state()
        try:
            why = self._difference(record, search)
            spent = float(record["seconds"]), int(record["evaluations"])
        except (LookupError, TypeError) as error:
            raise InputError(f"{self.path} is damaged; delete it to start afresh") from error
        if not why:
            log.info("Carrying on from %s searches, after %.0f s.", search.started, spent[0])
            return spent
        if not overwrite:
            raise InputError(
                f"{self.path} holds a search {why}. Choose another place, or pass --overwrite "
                "(overwrite=True) to start afresh"
            )
        search.restore(fresh)
        return 0.0, 0

    def _difference(self, record: dict, search: GlobalSearch) -> str:
        if record["layout"] != _LAYOUT:
            return "by another release of Posterity"
        saved, own = np.asarray(record["signature"]), self.signature
        if saved.shape != own.shape or not np.allclose(saved, own, rtol=1e-9, atol=0):
            return "with another seed, other priors or other fixed values"
        search.restore(record["search"])
        if search.most is not None and search.started > search.most:
            return f"with more than {search.most} starts"
        # The values themselves show a change in the code, the data or a file that either reads.
        ends = search.ends()
        ends = ends.take(np.unique(np.linspace(0, len(ends) - 1, _COMPARED, dtype=int)))
        if not np.allclose(search.objective(ends.points), ends.values, rtol=1e-6, atol=1e-6):
            return "of another model, other data or other solver options"
        return ""
