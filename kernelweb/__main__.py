import sys

from kernelweb.cli import main

sys.exit(main())
