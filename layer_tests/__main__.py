import sys

from layer_tests.cli import main

sys.exit(main())
