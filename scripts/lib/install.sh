# shellcheck shell=bash
# Installs what the scripts need and the machine lacks. Source it from the repository's root, then:
#
#   require build servers
#
# It uses apt on Debian and Ubuntu, as root or through sudo. Elsewhere it names what is missing.

say() { echo "==> $*" >&2; }
has() { command -v "$1" >/dev/null; }

fail() {
  echo "error: $*" >&2
  exit 1
}

as_root() {
  if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

has_protoc_includes() {
  protoc --descriptor_set_out=/dev/null google/protobuf/descriptor.proto 2>/dev/null
}

has_postgres() { has initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null; }

# Prints the Debian or Ubuntu package of everything that a group lacks. Any other name is taken as a
# program in a package of the same name.
missing_from() {
  case $1 in
    build)
      { has cc && has make; } || echo build-essential
      has protoc || echo protobuf-compiler
      has_protoc_includes || echo libprotobuf-dev
      has rustup || rust_is_recent || has curl || echo curl ca-certificates
      ;;
    servers)
      has etcd || echo etcd-server
      has etcdctl || echo etcd-client
      has redis-server || echo redis-server
      ;;
    postgres) has_postgres || echo postgresql ;;
    node)
      has node || echo nodejs
      has npm || echo npm
      ;;
    python) python3 -c 'import ensurepip, venv' 2>/dev/null || echo python3-venv ;;
    browser)
      if has chromium || has chromium-browser; then return; fi
      if grep -qsi ubuntu /etc/os-release; then echo chromium-browser; else echo chromium; fi
      ;;
    monitoring)
      { has prometheus && has promtool; } || echo prometheus
      has prometheus-alertmanager || has alertmanager || echo prometheus-alertmanager
      ;;
    *) has "$1" || echo "$1" ;;
  esac
}

# The tests and `ringway dev` start servers of their own, so the packages' services must not run:
# a policy file keeps them from starting now, and disabling them covers the next boot.
apt_install() (
  policy=/usr/sbin/policy-rc.d
  if [[ ! -e $policy ]]; then
    trap 'as_root rm -f "$policy"' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
  fi
  services=()
  for package; do
    if dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed'; then continue; fi
    case $package in
      etcd-server) services+=(etcd) ;;
      redis-server | postgresql | prometheus | prometheus-alertmanager) services+=("$package") ;;
    esac
  done
  as_root apt-get update -qq || say "Could not refresh every package list; trying those at hand"
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
  if [[ ${#services[@]} != 0 && -d /run/systemd/system ]]; then
    as_root systemctl disable --now "${services[@]}"
  fi
)

rust_needed() { sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml; }

rust_is_recent() {
  local found
  found=$(rustc --version 2>/dev/null) && has cargo &&
    printf '%s\n' "$(rust_needed)" "${found#rustc }" | sort --version-sort --check=quiet
}

# Distributions ship a Rust that is too old, so it comes from rustup. The user's default stays as it is.
require_rust() {
  if rust_is_recent; then return; fi
  if ! has rustup; then
    say "Installing rustup into ${CARGO_HOME:-$HOME/.cargo}"
    curl --proto '=https' --tlsv1.2 -sSf https://sh.rustup.rs |
      sh -s -- -y --no-modify-path --default-toolchain none
  fi
  RUSTUP_TOOLCHAIN=$(rust_needed)
  export RUSTUP_TOOLCHAIN PATH="${CARGO_HOME:-$HOME/.cargo}/bin:$PATH"
  if ! rustup toolchain list | grep -q "^$RUSTUP_TOOLCHAIN-"; then
    say "Installing Rust $RUSTUP_TOOLCHAIN"
    rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
  fi
}

require() {
  local group packages
  export PATH="$PATH:${CARGO_HOME:-$HOME/.cargo}/bin"
  read -ra packages <<<"$(for group; do missing_from "$group"; done | tr '\n' ' ')"
  if [[ ${#packages[@]} != 0 ]]; then
    has apt-get || fail "install your system's counterparts of these Debian packages, then run this again: ${packages[*]}"
    [[ $EUID == 0 ]] || has sudo || fail "run this as root first: apt-get install ${packages[*]}"
    say "Installing ${packages[*]}"
    apt_install "${packages[@]}" >&2
  fi
  if [[ " $* " == *" build "* ]]; then require_rust; fi
}
