import sys

from robot_rl.cli.main import main

sys.exit(main())
