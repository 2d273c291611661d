"""Where things are in a container."""

from tackroom.core.door import DOOR_FOLDER

VOLUME = "/sandbox"
ROOT, HOME, HISTORY = f"{VOLUME}/project", f"{VOLUME}/home", f"{VOLUME}/history"
IN_MEMORY = ("/tmp", "/var/tmp", DOOR_FOLDER)
# For an image that sets none.
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PYTHON_FLAGS = ("-I", "-S", "-B", "-X", "utf8")
