import sys

from clwatch.cli.main import main

sys.exit(main())
