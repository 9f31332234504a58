"""`sepsis-cds` on a shifted clock, so that the hour can strike inside a run.

python -m benchmarks.shifted SECONDS serve ...
"""

import sys
from datetime import datetime, timedelta

from sepsis_cds.cli import main
from sepsis_cds.service import utc_now


def shift_clock(by):
    class Shifted(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + by

        fromtimestamp = datetime.fromtimestamp

    sys.modules[utc_now.__module__].datetime = Shifted


if __name__ == "__main__":
    shift_clock(timedelta(seconds=float(sys.argv.pop(1))))
    main()
