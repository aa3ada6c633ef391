# shellcheck shell=bash
# Finds and installs the programs that the tests and checks need. Meant to be sourced.

cache="${XDG_CACHE_HOME:-$HOME/.cache}/redbrook"

say() {
    printf '%s\n' "$*" >&2
}

has() {
    command -v "$1" >/dev/null
}

# conda_install FOLDER PACKAGE: installs a package from conda-forge into a folder of the cache.
conda_install() {
    has micromamba || return 1
    say "Installing $2 from conda-forge into $cache/$1"
    micromamba create --quiet --yes --prefix "$cache/$1" --override-channels --channel conda-forge "$2" >&2
}

apt_as_root() {
    local as_root=(env DEBIAN_FRONTEND=noninteractive)
    [[ $EUID -eq 0 ]] || as_root=(sudo "${as_root[@]}")
    has apt-get && has "${as_root[0]}" && "${as_root[@]}" apt-get -qq "$@" >&2
}

# debian_install PACKAGE
debian_install() {
    apt_as_root update || return 1
    say "Installing Debian's $1"
    apt_as_root install --no-install-recommends "$1"
}

# What librdkafka needs in order to build with all features. The last resort is exported, so call this before cargo.
provide_build_tools() {
    has make || debian_install make || say "make is missing, so librdkafka will not build."
    has c++ || debian_install g++ || say "A C++ compiler is missing, so librdkafka will not build."
    if [[ -n ${OPENSSL_DIR:-} ]] || pkg-config --exists openssl 2>/dev/null; then
        return
    elif debian_install libssl-dev && debian_install pkg-config; then
        return
    elif [[ -d $cache/openssl/include ]] || conda_install openssl openssl; then
        export OPENSSL_DIR="$cache/openssl" LD_LIBRARY_PATH="$cache/openssl/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
    else
        say "OpenSSL's headers are missing, so the feature kafka-tls will not build. Install them, or set OPENSSL_DIR."
    fi
}

# python_install FOLDER REQUIREMENTS: keeps a virtual environment with those packages in a folder of the cache.
python_install() {
    local folder="$cache/$1" wanted=$2
    cmp -s "$wanted" "$folder/requirements.txt" && return
    say "Installing $wanted into $folder"
    { has "$folder/bin/pip" || python3 -m venv "$folder" || { debian_install python3-venv && python3 -m venv "$folder"; }; } &&
        "$folder/bin/pip" install --quiet --disable-pip-version-check --requirement "$wanted" &&
        cp "$wanted" "$folder/requirements.txt"
}

# Independent clients, which exchange messages with ours; the driver of the browser; and the linters of scripts.
provide_python() {
    [[ -n ${REDBROOK_PYTHON:-} ]] || python_install python scripts/test-requirements.txt || {
        say "The tests with other clients will fail. Install Python 3 and run this again,"
        say "or set REDBROOK_PYTHON to a python that has the packages of scripts/test-requirements.txt."
    }
}
