"""Runs the command as `python -m hetmatch_tf`."""

import sys

from hetmatch_tf.cli.main import main

sys.exit(main())
