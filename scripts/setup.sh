# Sourced by the other scripts. `set_up EXTRA` makes what is missing and sets $venv. All that it prints goes to stderr.

root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)

say() { printf 'tackroom: %s\n' "$*" >&2; }

# Installs a system package, but only as root: asking for a password is the user's to do.
install_package() {
  local manager
  for manager in "apt-get install -y" "dnf install -y" "pacman -S --noconfirm" "zypper -n install" "apk add"; do
    command -v "${manager%% *}" >/dev/null || continue
    if [ "$(id -u)" != 0 ]; then
      say "$1 is missing. Install it with: sudo $manager $1"
      return 1
    fi
    say "installing $1"
    # Two scripts take turns: `apt-get update` does not wait for another, and would leave this one with no lists.
    {
      ! command -v flock >/dev/null || flock 8
      if [ "${manager%% *}" = apt-get ]; then apt-get update -qq >&2 || true; manager+=" -o DPkg::Lock::Timeout=600"; fi
      DEBIAN_FRONTEND=noninteractive $manager "$1" </dev/null >&2 8<&-
    } 8<"$(command -v "${manager%% *}")"
    return
  done
  say "$1 is missing. Install it with your system's package manager."
  return 1
}

find_python() {
  local candidate
  for candidate in ${PYTHON:-} python3 python3.14 python3.13 python3.12 python3.11 /usr/bin/python3; do
    if "$candidate" -I -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      echo "$candidate"
      return
    fi
  done
  say "Python 3.11 or later is needed. Install it, or name it in PYTHON."
  return 1
}

make_environment() {
  local python
  # With an empty name, `venv --clear` would empty the current directory.
  : "${venv:?Call set_up, which says where the environment goes.}"
  python=$(find_python)
  # Debian ships the means to put pip in an environment as a package of its own. The system's pip can do it too.
  if "$python" -I -c 'import ensurepip' 2>/dev/null; then
    "$python" -I -m venv --clear "$venv"
  elif "$python" -I -m pip --version >/dev/null 2>&1; then
    "$python" -I -m venv --clear --without-pip "$venv"
    "$python" -I -m pip --python "$venv/bin/python" install --quiet pip </dev/null >&2
  else
    install_package python3-venv
    "$python" -I -m venv --clear "$venv"
  fi
}

install_project() {
  local wanted compile=--no-compile stamp="$venv/.installed-$1"
  wanted="$root $(cat "$root/pyproject.toml" "$root/constraints.txt" | cksum)"
  "$venv/bin/python" -I -c '' 2>/dev/null && [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
  say "setting up $venv; this happens once"
  "$venv/bin/python" -I -m pip --version >/dev/null 2>&1 || make_environment
  # Most of what is installed is never imported, and Python compiles the rest as it goes, unless it is told not to.
  [ -z "${PYTHONDONTWRITEBYTECODE:-}" ] || compile=--compile
  "$venv/bin/python" -I -m pip install --quiet --disable-pip-version-check "$compile" \
    --constraint "$root/constraints.txt" --editable "$root[$1]" </dev/null >&2
  "$venv/bin/python" -I -m compileall -q "$root/src" >/dev/null || true
  echo "$wanted" >"$stamp"
}

find_bubblewrap() {
  [ "$(uname)" = Linux ] && [ -z "${TACKROOM_BWRAP:-}" ] || return 0
  local own="$venv/bubblewrap" usage
  usage=$(bwrap --help 2>/dev/null) || true
  # One from before 0.11 has no overlays, and so cannot show a project's .venv or node_modules.
  [[ $usage != *--overlay-src* ]] || return 0
  if [ ! -x "$own/bin/bwrap" ] && [[ $usage || $(id -u) != 0 ]] && command -v micromamba >/dev/null; then
    say "installing bubblewrap from conda-forge into $own"
    micromamba create --yes --quiet --prefix "$own" --channel conda-forge bubblewrap </dev/null >&2 || true
  fi
  if [ -x "$own/bin/bwrap" ]; then
    export TACKROOM_BWRAP="$own/bin/bwrap"
  elif [ -z "$usage" ]; then
    # Most commands need no sandbox, and those that do will say what is wrong.
    install_package bubblewrap || true
  fi
}

set_up() {
  venv="$root/.venv"
  # A clone that is another user's gets an environment in this user's cache.
  [ -O "$root" ] || venv="${XDG_CACHE_HOME:-$HOME/.cache}/tackroom/venv-$(echo "$root" | cksum | cut -d' ' -f1)"
  # Two scripts that start at once take turns.
  {
    ! command -v flock >/dev/null || flock 9
    install_project "$1"
    find_bubblewrap
  } 9<"$root/scripts/setup.sh"
}
