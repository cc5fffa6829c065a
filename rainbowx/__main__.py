import sys

from rainbowx.cli import main

sys.exit(main())
