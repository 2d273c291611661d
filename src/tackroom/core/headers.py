"""The HTTP headers that nobody may set."""

import re

# These frame or route a request. With another value it would reach another server, or be read as two.
RESERVED_HEADER = re.compile(
    r"(?i)host|connection|content-(length|encoding)|transfer-encoding|upgrade|expect|te|proxy-.*"
)
