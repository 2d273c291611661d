"""What a pin is, and what breaks one.

A surface maps each public name to the traits that a program may rely on, such as "optional" or "at 0". A name is its
owner's name, a space, and one more word. A pin is a surface as it was released. Today's may have more of everything,
except that an owner which was released cannot ask for something new.
"""

import json
from pathlib import Path

PINS = Path(__file__).with_name("pins")
REQUIRED = "required"


def breaks(pinned, now):
    found = []
    for name, traits in pinned.items():
        if name not in now:
            # Its parts went with it, and would only hide the cause.
            if (owner := name.rpartition(" ")[0]) in now or owner not in pinned:
                found.append(f"{name} is gone")
        elif lost := sorted(set(traits) - set(now[name]) - {REQUIRED}):
            found.append(f"{name} is no longer: {', '.join(lost)}")
    for name, traits in now.items():
        if REQUIRED in traits and name not in pinned and name.rpartition(" ")[0] in pinned:
            found.append(f"{name} is new, and required")
    return found


def extended(pinned, now):
    return {name: sorted({*pinned.get(name, ()), *now.get(name, ())}) for name in sorted({*pinned, *now})}


def read_pin(name):
    return json.loads((PINS / f"{name}.json").read_text())


def write_pin(name, surface):
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(traits)}" for name, traits in surface.items())
    (PINS / f"{name}.json").write_text(f"{{\n{lines}\n}}\n")
