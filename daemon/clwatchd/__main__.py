import sys

from clwatchd.cli import main

sys.exit(main())
