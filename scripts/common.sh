# Sourced by the other scripts.
set -euo pipefail
checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${STOCKADE_TEST_TOOLS:-/var/cache/stockade-tests}

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo -E env "PATH=$PATH" "$@"; fi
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
