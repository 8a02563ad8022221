import sys

from ranktape.cli.main import main

sys.exit(main())
