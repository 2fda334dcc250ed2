"""What every layer needs: errors, checks of arguments, messages, seeds and signals."""

import os

PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__))
