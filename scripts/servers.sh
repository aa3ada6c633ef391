# shellcheck shell=bash
# Finds and installs the servers that tests and benchmarks start. Meant to be sourced.

# shellcheck source=scripts/tools.sh
source scripts/tools.sh

# find_server FOLDER PROGRAM VERSION: prints the program on PATH, or else in the cache, that reports this version.
# The testkit looks in the same places, so that `cargo test` works without this script.
find_server() {
    local candidate
    for candidate in "$2" "$cache/servers/$1/bin/$2"; do
        if has "$candidate" && [[ $("$candidate" --version) == *"$3"* ]]; then
            command -v "$candidate"
            return
        fi
    done
    return 1
}

# debian_server FOLDER NAME VERSION: the package NAME-server would start a service, but NAME-tools has the same
# program under another name.
debian_server() {
    local folder="$cache/servers/$1"
    has "$2-check-rdb" || debian_install "$2-tools" || return 1
    mkdir -p "$folder/bin"
    ln -sf "$(command -v "$2-check-rdb")" "$folder/bin/$2-server"
    find_server "$1" "$2-server" "$3" && return
    # The wrong version would be in the way of a later installation.
    rm -r "$folder"
    return 1
}

# provide VARIABLE FOLDER NAME VERSION CONDA_PACKAGE: exports the path of a server, unless it is set already.
provide() {
    local variable=$1 folder=$2 name=$3 version=$4 package=$5 path
    local find=(find_server "$folder" "$name-server" "$version")
    [[ -z ${!variable:-} ]] || return 0
    path=$("${find[@]}") ||
        path=$(conda_install "servers/$folder" "$package" && "${find[@]}") ||
        path=$(debian_server "$folder" "$name" "$version") ||
        return 1
    export "$variable=$path"
}

advise() {
    say "$1 is missing. Install micromamba (https://mamba.readthedocs.io) and run this again,"
    say "or install it yourself and set $2 to the path of the server program."
}

# Redis 7 and later can stand in for Valkey, which older releases of Debian and Ubuntu lack.
stand_in_for_valkey() {
    local path
    path=$(find_server redis redis-server " v=") ||
        path=$(debian_server redis redis " v=") ||
        return 1
    [[ $("$path" --version) != *" v="[1-6].* ]] || return 1
    say "Valkey is not available, so $path stands in for it."
    say "For plain \`cargo test\`, set REDBROOK_VALKEY_SERVER to that path."
    export REDBROOK_VALKEY_SERVER=$path
}

provide_servers() {
    if ! provide REDBROOK_VALKEY_SERVER valkey valkey " v=" valkey-server && ! stand_in_for_valkey; then
        advise Valkey REDBROOK_VALKEY_SERVER
        exit 1
    fi
    provide REDBROOK_REDIS6_SERVER redis-6.2 redis "Redis server v=6.2." "redis-server=6.2" ||
        advise "The test on Redis 6.2 will fail: that server" REDBROOK_REDIS6_SERVER
    provide REDBROOK_REDIS8_SERVER redis-8 redis "Redis server v=8." "redis-server=8" ||
        advise "The test on Redis 8 will fail: that server" REDBROOK_REDIS8_SERVER
}

# debian_rabbitmq: the package would start a service, so it is only unpacked.
debian_rabbitmq() {
    local folder="$cache/servers/rabbitmq"
    debian_install erlang-nox && debian_install erlang-tools || return 1
    mkdir -p "$folder/bin"
    (cd "$folder" && apt-get download -qq rabbitmq-server && dpkg-deb --extract rabbitmq-server_*.deb .) >&2 || return 1
    ln -sf "$folder"/usr/lib/rabbitmq/lib/*/sbin/* "$folder/bin"
}

provide_rabbitmq() {
    [[ -n ${REDBROOK_RABBITMQ_SERVER:-} ]] ||
        has "$cache/servers/rabbitmq/bin/rabbitmq-server" || has /usr/lib/rabbitmq/bin/rabbitmq-server ||
        conda_install servers/rabbitmq rabbitmq-server || debian_rabbitmq ||
        advise "The tests on RabbitMQ will fail: that server" REDBROOK_RABBITMQ_SERVER
}

# provide_program VARIABLE PATH PACKAGE: installs a package from conda-forge, unless PATH exists among the servers.
provide_program() {
    [[ -n ${!1:-} ]] || has "$cache/servers/$2" || conda_install "servers/${2%%/*}" "$3" ||
        advise "The tests on ${3%%=*} will fail: that server" "$1"
}

provide_connector_servers() {
    provide_program REDBROOK_MYSQL8 mysql-8/bin/mysqld "mysql-server=8.4"
    provide_program REDBROOK_MYSQL9 mysql-9/bin/mysqld "mysql-server=9"
    provide_program REDBROOK_MOSQUITTO mosquitto/sbin/mosquitto mosquitto
    # These packages have the server and what sets up its data, and start no service.
    [[ -n ${REDBROOK_MARIADB:-} ]] || { has /usr/sbin/mariadbd && has my_print_defaults; } ||
        { debian_install mariadb-server-core && debian_install mariadb-client-core; } ||
        say "The tests on MariaDB will fail. Install it, and set REDBROOK_MARIADB to the path of mariadbd."

    # These two refuse to run as root, and no one else can read root's home.
    local cache=$cache
    [[ $EUID -ne 0 ]] || cache=/var/cache/redbrook
    provide_program REDBROOK_POSTGRES postgres/bin/postgres postgresql
    provide_program REDBROOK_OPENSEARCH opensearch/libexec/opensearch/bin/opensearch opensearch
    [[ ! -d $cache/servers/opensearch ]] || mkdir -p "$cache/servers/opensearch/libexec/opensearch/plugins"
}

# debian_promtool: older releases have it only in Prometheus's package, which would start a service.
debian_promtool() {
    local folder="$cache/servers/promtool"
    apt_as_root update && mkdir -p "$folder" || return 1
    (cd "$folder" && { apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus; } &&
        dpkg-deb --extract ./*.deb .) >&2
}

provide_console_tools() {
    [[ -n ${REDBROOK_CHROMIUM:-} ]] || has chromium || has chromium-browser || has google-chrome ||
        debian_install chromium ||
        say "The test of the console's pages will fail. Install Chromium, or set REDBROOK_CHROMIUM to its path."
    [[ -n ${REDBROOK_PROMTOOL:-} ]] || has /usr/bin/promtool || has /usr/local/bin/promtool ||
        has "$cache/servers/promtool/usr/bin/promtool" || debian_promtool ||
        say "The test of the metrics will fail. Install Prometheus's promtool, or set REDBROOK_PROMTOOL to its path."
}
