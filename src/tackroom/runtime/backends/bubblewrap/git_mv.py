"""A `git` whose `mv` can move a directory of a project that is an overlay.

The kernel will not rename a directory that an overlay's lower layer has. `mv` then copies it, and `git mv` gives up. So
this has `mv` take each such directory away and back, which leaves it in the upper layer, where git can rename it. A
directory is left alone if it holds a mount point, which `mv` would empty, or a mode that would stop `mv` halfway.
"""

import shlex
from collections.abc import Iterable
from pathlib import Path

from tackroom.runtime.sandbox.environment import search_path

_SCRIPT = """\
#!/bin/sh
copy_up() {{
  while :; do
    case $1 in
      mv) shift; break ;;
      -C) cd -- "$2" || return; shift 2 ;;
      -c) shift 2 ;;
      -*) shift ;;
      *) return ;;
    esac
  done
  while [ $# -gt 1 ]; do
    source=${{1%/}}
    shift
    case $source in -n | --dry-run) return ;; esac
    [ -d "$source" ] && [ ! -L "$source" ] && real=$(realpath -- "$source") || continue
    case $real in {project}/*) ;; *) continue ;; esac
    for point in "$(pwd -P)" {points}; do
      case $point/ in "$real"/*) continue 2 ;; esac
    done
    [ -z "$(find "$real" ! -perm -400 -o -type d ! -perm -700 2>&1)" ] || continue
    aside=$(mktemp -u -- "$real.XXXXXXXX") && mv -T -- "$real" "$aside" && mv -T -- "$aside" "$real"
  done
}}
case " $* " in *" mv "*) (copy_up "$@") ;; esac
for program in {programs}; do
  [ -f "$program" ] && [ -x "$program" ] && [ ! "$program" -ef "$0" ] && exec "$program" "$@"
done
echo "git: command not found" >&2
exit 127
"""


def git_script(project: Path, mount_points: Iterable[Path]) -> str:
    # The caller's own PATH may have no git, or begin with a wrapper that calls this one.
    programs = shlex.join(str(directory / "git") for directory in search_path())
    points = shlex.join(map(str, mount_points))
    return _SCRIPT.format(project=shlex.quote(str(project)), points=points, programs=programs)
