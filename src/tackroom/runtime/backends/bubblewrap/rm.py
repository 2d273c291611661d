"""An `rm` that can remove a dependency directory.

Such a directory is a mount point, which the kernel will not unlink. `rm -rf node_modules && npm install` is too usual
to fail, so this empties the directory and succeeds. Every other argument goes to the real `rm`, and so does a whole
command with an option, such as `-i`, that emptying would ignore.
"""

import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

_SCRIPT = """\
#!/bin/sh
recursive= operands= emptied= kept= status=0
for word do
  case $word in
    --) break ;;
    --recursive) recursive=1 ;;
    --force | --verbose | --one-file-system) ;;
    -*[!dfrRv]*) exec {rm} "$@" ;;
    -*[rR]*) recursive=1 ;;
  esac
done
[ "$recursive" ] || exec {rm} "$@"
is_mount_point() {{
  [ ! -L "${{1%/}}" ] || return 1
  case /${{1%/}} in */. | */..) return 1 ;; esac
  for point in {points}; do
    [ "$1" -ef "$point" ] && return
  done
}}
for word do
  is_mount_point "$word" && emptied=1
done
[ "$emptied" ] || exec {rm} "$@"
for word do
  shift
  if is_mount_point "$word"; then
    (cd -- "$word" && exec {rm} -rf -- ./* ./.[!.]* ./..?*) || status=1
  else
    set -- "$@" "$word"
    case $operands$word in --) operands=1 ;; -*) ;; *) kept=1 ;; esac
  fi
done
[ -z "$kept" ] || {rm} "$@" || status=1
exit $status
"""


def rm_script(mount_points: Iterable[Path]) -> str:
    rm = shutil.which("rm", path="/usr/bin:/bin") or shutil.which("rm") or "/bin/rm"
    return _SCRIPT.format(rm=shlex.quote(rm), points=shlex.join(map(str, mount_points)))
