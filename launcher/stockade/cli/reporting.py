"""`run --report`: how a run ended, as JSON in a file that no sandbox can have prepared."""

import json
import os
import signal
from contextlib import suppress

from stockade.cli import summary
from stockade.errors import EXIT_REFUSED, StockadeError, explained
from stockade.host import outputs
from stockade.run import pruning
from stockade.run.session import Run


class Report:
    """It empties the file at once, so that an earlier report cannot pass for this run's."""

    def __init__(self, path: str, workspace: str | None) -> None:
        self.path = os.path.abspath(path)
        self._descriptor = outputs.create(self.path, workspace, "--report")
        regular = not outputs.is_stream(self.path) and os.path.isfile(self.path)
        self.file = self.path if regular else None  # for the plan to protect

    def write(self, run: Run | None, status: int, error: Exception | None = None) -> None:
        begun = run if run and run.record.begun else None
        facts = {
            "run": begun and begun.record.id,
            "status": status,
            "refused": summary.refusals(begun.incidents())[0] if begun else 0,
            "held": bool(begun and pruning.holds_anything(begun.record)),
        }
        text = json.dumps(facts | ({"error": str(error)} if error else {})) + "\n"
        outputs.finish(self._descriptor, self.path, text, whole=bool(self.file))

    def of_failure(self, run: Run | None, error: BaseException) -> None:
        """The first failure is the one to tell of."""
        with suppress(StockadeError, OSError):
            if isinstance(error, Exception):
                self.write(run, EXIT_REFUSED, explained(error))
            else:
                self.write(run, 128 + signal.SIGINT)
