"""Any command on the simulated GPU: `python -m tests.cuda run table6 --smoke`."""

import sys

from repro.cli.app import main
from tests.cuda.driver import simulated_cuda

with simulated_cuda():
    main(sys.argv[1:])
