import sys

from aitbuild.cli.main import main

sys.exit(main())
