import sys

from pkb.suite._cli import main

sys.exit(main())
