# Sourced after setup.sh by the scripts that need a Debian system in a folder. They run as root, on Debian.

suite=trixie

# own_folder FOLDER: makes a folder that only root can read, and locks it until the script ends.
own_folder() {
  [ "$(id -u)" = 0 ] || { say "$0 must be run as root"; exit 1; }
  mkdir -p -m 700 "$1"
  [ -O "$1" ] || { say "$1 is another user's. Remove it."; exit 1; }
  exec 7<"$1"
  flock 7
}

# in_tree TREE COMMAND...: runs a command in a tree, with no variable of this shell and no mount that outlasts it.
in_tree() {
  env -i PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8 DEBIAN_FRONTEND=noninteractive \
    unshare --mount --pid --fork --kill-child --root "$1" --mount-proc "${@:2}"
}

# add_packages TREE PACKAGE...
add_packages() {
  in_tree "$1" sh -ec 'apt-get update -qq; apt-get install -qq --no-install-recommends "$@"; apt-get clean' - "${@:2}"
}

# debian_tree TREE: a minimal Debian with Python. It has this machine's mirror, and trusts the same certificates.
debian_tree() {
  local tree=$1 mirror proxy=""
  command -v debootstrap >/dev/null || install_package debootstrap
  apt-get update -qq || true
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  [ -n "$mirror" ] || { say "apt has no source for Debian"; return 1; }
  eval "$(apt-config shell proxy Acquire::http::Proxy)"
  [ -z "$proxy" ] || local -x http_proxy=$proxy
  rm -rf --one-file-system "$tree"
  mkdir -p "$tree"/{etc/dpkg/dpkg.cfg.d,etc/apt/apt.conf.d,usr/local/share}
  printf '%s\n' force-unsafe-io 'path-exclude=/usr/share/doc/*' 'path-exclude=/usr/share/man/*' \
    'path-exclude=/usr/share/locale/*' >"$tree/etc/dpkg/dpkg.cfg.d/lean"
  [ -z "$proxy" ] || echo "Acquire::http::Proxy \"$proxy\";" >"$tree/etc/apt/apt.conf.d/proxy"
  unshare --mount debootstrap --variant=minbase "$suite" "$tree" "$mirror"
  # A package's service is not started when it is installed.
  printf '#!/bin/sh\nexit 101\n' | install -m 755 /dev/stdin "$tree/usr/sbin/policy-rc.d"
  cp /etc/hosts "$tree/etc/hosts"
  add_packages "$tree" ca-certificates python3 python3-venv
  cp /etc/ssl/certs/ca-certificates.crt "$tree/etc/ssl/builder.pem"
  printf '[global]\ncert = /etc/ssl/builder.pem\n' >"$tree/etc/pip.conf"
}
