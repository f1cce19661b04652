# shellcheck shell=bash
# Shared by the scripts in this folder: where the cache is, and how to get micromamba.

cache=${TRAINER_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/trainer}

micromamba_version=2.9.0-0
micromamba_sha256=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
micromamba_url=${TRAINER_MICROMAMBA_URL:-https://github.com/mamba-org/micromamba-releases/releases/download/$micromamba_version/micromamba-linux-64}

fail() {
  echo "toolchain: $*" >&2
  exit 1
}

download() {
  if command -v curl >/dev/null; then
    curl --fail --progress-bar --location --retry 3 --output "$2" "$1"
  elif command -v wget >/dev/null; then
    wget --quiet --show-progress --output-document "$2" "$1"
  else
    fail "neither curl nor wget is installed. Install one of them, or put micromamba on PATH."
  fi
}

# Prints the path of micromamba: the one on PATH, or else its makers' release, kept in the cache.
find_micromamba() {
  command -v micromamba && return
  local binary=$cache/micromamba-$micromamba_version
  if [[ ! -x $binary ]]; then
    mkdir -p "$cache"
    echo "toolchain: fetching micromamba $micromamba_version" >&2
    download "$micromamba_url" "$binary.$$" ||
      fail "cannot fetch $micromamba_url. Put micromamba on PATH, or set TRAINER_MICROMAMBA_URL to a mirror."
    if ! sha256sum --check --status <<<"$micromamba_sha256  $binary.$$"; then
      rm -f "$binary.$$"
      fail "$micromamba_url does not have the checksum $micromamba_sha256. Put micromamba on PATH instead."
    fi
    chmod +x "$binary.$$"
    mv "$binary.$$" "$binary"
  fi
  echo "$binary"
}

# create_prefix NAME ARGUMENT...: `micromamba create` from conda-forge alone.
create_prefix() {
  local name=$1 micromamba cuda=
  shift
  micromamba=$(find_micromamba) || exit
  # CUDA builds ask for a driver; building against them needs none.
  [[ $name =~ ^cuda(..)(.)$ ]] && cuda=${BASH_REMATCH[1]}.${BASH_REMATCH[2]}
  CONDA_OVERRIDE_CUDA=$cuda "$micromamba" create --yes --root-prefix "$cache/mamba" \
    --override-channels --channel conda-forge "$@"
}
