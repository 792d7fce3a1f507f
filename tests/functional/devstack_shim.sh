#!/bin/bash
# Stands in for DevStack: reads a localrc, then runs phases of this repository's plugin.
#
#   devstack_shim.sh LOCALRC "stack install" "stack post-config" ...
#
# The caller sets DEST, DATA_DIR, OCTAVIA_CONF, TEMPEST_CONFIG and SHIM_PYTHON, and puts the
# "system" python3 first on PATH.

# The variables are read by the plugin.
# shellcheck disable=SC2034
set -o errexit

die() { echo "${*:2}" >&2; exit 1; }
echo_summary() { echo "$*"; }
trueorfalse() {
    case ${!2:-$1} in 1 | yes | true | True) echo True ;; *) echo False ;; esac
}

declare -A enabled=([tempest]=1) disabled=()
enable_service() { for each; do [[ ${disabled[$each]} ]] || enabled[$each]=1; done; }
disable_service() { for each; do disabled[$each]=1 enabled[$each]=''; done; }
is_service_enabled() {
    for each; do [[ -z ${enabled[$each]} ]] || return 0; done
    return 1
}

enable_plugin() { DEVSTACK_PLUGINS+=,$1; }
is_plugin_enabled() { [[ $DEVSTACK_PLUGINS, == *,$1,* ]]; }
define_plugin() { :; }
plugin_requires() { :; }

sudo() { [[ $1 == ovs-vsctl ]] && echo '"the-chassis"'; }
get_python_exec_prefix() { echo "$DEVSTACK_VENV/bin"; }
install_package() { echo "$@" >>"$DEST/installed"; }
run_process() { echo "$4: $2" >"$DEST/$1.running"; }
stop_process() { rm -f "$DEST/$1.running"; }

ini() {
    "$SHIM_PYTHON" -IS - "$@" <<'PYTHON'
import configparser, sys
path, section, option, *value = sys.argv[1:]
parser = configparser.RawConfigParser(default_section="")
parser.read(path)
if value:
    parser.read_dict({section: {option: value[0]}})
    with open(path, "w") as file:
        parser.write(file)
else:
    print(parser.get(section, option, fallback=""))
PYTHON
}
iniget() { ini "$1" "$2" "$3"; }
iniset() { ini "$1" "$2" "$3" "$4"; }

# As in DevStack, this does nothing offline, never fails, and knows nothing of GLOBAL_VENV.
pip_uninstall() {
    [[ $OFFLINE != True ]] || return 0
    local python
    python=$(command -v "${PIP_VIRTUAL_ENV:+$PIP_VIRTUAL_ENV/bin/}python3")
    "$SHIM_PYTHON" -m pip --python "$python" uninstall --yes "$1" || true
}

# Leaves what pip needs to uninstall the package, and the script that both providers have.
setup_develop() {
    local name python=python3 site script=../../../bin/octavia-ovn-db-sync-util
    name=$(sed -n 's/^name = //p' "$1/setup.cfg")
    [[ $GLOBAL_VENV != True ]] || python=$DEVSTACK_VENV/bin/python3
    site=$("$python" -c 'import site; print(site.getsitepackages()[0])')
    local info=${name//-/_}-1.dist-info
    mkdir -p "$site/$info"
    printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1\n' "$name" >"$site/$info/METADATA"
    printf '%s,,\n' "$info/METADATA" "$info/RECORD" "$script" >"$site/$info/RECORD"
    echo "$name" >"$site/$script"
}

# shellcheck source=/dev/null
source "$1"
shift

PYTHON3_VERSION=3
DEVSTACK_VENV=$DATA_DIR/venv
INT_CA_DIR=$DATA_DIR/CA/int-ca
DEVSTACK_CERT_NAME=devstack-cert
method=tcp
! is_service_enabled tls-proxy || method=ssl
: "${GLOBAL_VENV:=True}" "${Q_AGENT:=ovn}"
: "${OVN_NB_REMOTE:=$method:127.0.0.1:6641}" "${OVN_SB_REMOTE:=$method:127.0.0.1:6642}"

# shellcheck source=/dev/null
source "$DEST/ovn-lb-provider/devstack/settings"
for phase; do
    # shellcheck source=/dev/null disable=SC2086
    source "$DEST/ovn-lb-provider/devstack/plugin.sh" $phase
done
