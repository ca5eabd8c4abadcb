# Sourced by the other scripts.
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${STOCKADE_TEST_TOOLS:-/var/cache/stockade-tests}
# What scripts/programs fetches. It is under /usr, which every sandbox can read.
programs=/usr/local/lib/stockade-tests

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo -E env "PATH=$PATH" "$@"; fi
}

# Starts this script again as root. The caller's mirrors apply, but nothing lands in their home.
become_root() {
  [ "$(id -u)" != 0 ] || return 0
  local pair name settings=()
  for pair in CONDARC=.condarc NPM_CONFIG_USERCONFIG=.npmrc PIP_CONFIG_FILE=.config/pip/pip.conf; do
    name=${pair%=*}
    [ -n "${!name:-}" ] || [ ! -f ~/"${pair#*=}" ] || settings+=("$name=$HOME/${pair#*=}")
  done
  as_root env --unset=XDG_{CACHE,CONFIG,DATA,STATE}_HOME HOME=~root "${settings[@]}" "$0" "$@"
  exit
}

# Runs a command as root. Where AppArmor restricts user namespaces, which the tests make with many
# programs, it gets a profile that allows them, until the script ends.
run_tests() {
  PATH=$programs/bin:$PATH:/usr/sbin
  if grep -qsx 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns; then
    profile='abi <abi/4.0>, profile stockade-tests flags=(unconfined) { userns, }'
    as_root apparmor_parser --replace <<<"$profile"
    trap 'as_root apparmor_parser --remove <<<"$profile"' EXIT
    set -- aa-exec --profile stockade-tests -- "$@"
  fi
  as_root "$@"
}

# Takes Debian's names, and installs those that are missing.
install_packages() {
  local name missing=()
  for name; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$name" 2>/dev/null)" = installed ] || missing+=("$name")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}"
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# python-prctl is compiled when it is installed, against libcap.
install_requirements() {
  if command -v apt-get >/dev/null; then
    install_packages bubblewrap socat libseccomp2 libcap-dev gcc libc6-dev python3-dev python3-venv "$@"
  else
    echo "No apt-get here. Stockade needs: bubblewrap, socat, libseccomp, a C compiler, and the"
    echo "headers of libcap and Python. This script also needs: $*"
  fi
}

# conda_forge FOLDER PACKAGE...: as root. Where micromamba is missing, conda's own library fetches it.
conda_forge() {
  local mamba
  mamba=$(command -v micromamba) || mamba=$tools/micromamba/bin/micromamba
  if [ ! -x "$mamba" ]; then
    "$(find_python)" -m venv --clear "$tools/rattler"
    "$tools/rattler/bin/pip" --quiet --disable-pip-version-check install py-rattler==0.28.0
    "$tools/rattler/bin/python" - "$tools/micromamba" <<'PYTHON'
import asyncio, sys
from rattler import VirtualPackage, install, solve

machine = VirtualPackage.detect()
found = asyncio.run(solve(["conda-forge"], ["micromamba>=2"], virtual_packages=machine))
asyncio.run(install(found, sys.argv[1], show_progress=False))
PYTHON
    rm -r "$tools/rattler"
  fi
  "$mamba" create --quiet --yes --prefix "$1" --channel conda-forge "${@:2}"
}

# The system's Python comes first, because every user can run it.
find_python() {
  local python
  for python in /usr/bin/python3 python3 python3.14 python3.13 python3.12 python3.11; do
    if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      command -v "$python"
      return
    fi
  done
  echo "Stockade needs Python 3.11 or newer on PATH." >&2
  return 1
}
