"""The runs that ship with the product, so that a new user has a real tree to browse."""

import logging
from pathlib import Path

from search.errors import Conflict, Refused
from search.evidence.run_file.importing import import_run
from search.evidence.run_file.records import SUFFIX
from search.models import Provenance, Run

logger = logging.getLogger(__name__)

FOLDER = Path(__file__).resolve().parent.parent / "library" / "recorded"


def import_recorded(folder: Path = FOLDER) -> list[Run]:
    """Imports those that are not here yet. For the others it reads one line of the file."""
    runs = []
    for path in sorted(folder.glob(f"*{SUFFIX}")):
        try:
            with path.open("rb") as file:
                runs.append(import_run(file, provenance=Provenance.RECORDED))
        except Conflict:
            continue
        except Refused as error:  # an example is no reason not to serve
            logger.warning("could not import the recorded run %s: %s", path.name, error)
    return runs
