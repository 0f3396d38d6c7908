import sys

from leaksim.cli.main import main

sys.exit(main())
