"""The Pombo push relay."""

import logging

__version__ = "0.1.0"

# Embedded, as in the test kit, the relay prints nothing unless its host sets up logging.
logging.getLogger(__name__).addHandler(logging.NullHandler())
