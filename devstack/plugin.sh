# shellcheck shell=bash
# DevStack sources this file once for each phase. See docs/devstack.md.

function ovn_lb_provider_check {
    if [[ $Q_AGENT != ovn ]]; then
        die $LINENO "ovn-lb-provider needs Neutron on OVN. Set Q_AGENT=ovn."
    fi
    # Plugins run in the order given, and Octavia's makes the folder that this one writes to.
    if [[ ,$DEVSTACK_PLUGINS, != *,octavia,*ovn-lb-provider,* ]]; then
        die $LINENO "Put 'enable_plugin octavia' before 'enable_plugin ovn-lb-provider'."
    fi
    if is_plugin_enabled ovn-octavia-provider; then
        die $LINENO "ovn-lb-provider replaces ovn-octavia-provider. Enable only one of the plugins."
    fi
    if ! is_service_enabled o-da; then
        die $LINENO "ovn-lb-provider runs in Octavia's driver agent. Do not disable o-da."
    fi
}

function ovn_lb_provider_has_package {
    local python=python$PYTHON3_VERSION
    if [[ $GLOBAL_VENV == True ]]; then
        python=$DEVSTACK_VENV/bin/python3
    fi
    "$python" -I -c "import importlib.metadata as m; m.distribution('$1')" 2>/dev/null
}

# pip_uninstall overlooks DevStack's virtualenv unless it is named. That virtualenv also sees the
# system's packages, so both places are tried.
function ovn_lb_provider_remove_package {
    if [[ $GLOBAL_VENV == True ]] && ovn_lb_provider_has_package "$1"; then
        PIP_VIRTUAL_ENV=$DEVSTACK_VENV pip_uninstall "$1"
    fi
    if ovn_lb_provider_has_package "$1"; then
        pip_uninstall "$1"
    fi
}

# Octavia loads neither of two drivers named `ovn`. The other goes first, because both packages
# install octavia-ovn-db-sync-util and pip would take ours away with it.
function ovn_lb_provider_install {
    ovn_lb_provider_remove_package ovn-octavia-provider
    if ovn_lb_provider_has_package ovn-octavia-provider; then
        die $LINENO "ovn-octavia-provider is still installed. Uninstall it, and stack again."
    fi
    local extra=
    if is_service_enabled ovn-lb-node; then
        extra=node
        install_package haproxy
    fi
    setup_develop "$OVN_LB_PROVIDER_DIR" $extra
}

# Adds an entry to a list in octavia.conf, unless `ovn` is there. An option that is not set stands
# for its default, whose entries have to be written out to stay in force.
function ovn_lb_provider_enlist {
    local section=$1 option=$2 entry=$3 default=$4 listed
    listed=$(iniget "$OCTAVIA_CONF" "$section" "$option")
    listed=${listed:-$default}
    if [[ ,${listed// /}, != *,ovn[:,]* ]]; then
        listed=${listed:+${listed%,},}$entry
    fi
    iniset "$OCTAVIA_CONF" "$section" "$option" "$listed"
}

function ovn_lb_provider_connect {
    local prefix=ovn_$1 remote=$2
    iniset "$OCTAVIA_CONF" ovn "${prefix}_connection" "$remote"
    if is_service_enabled tls-proxy; then
        iniset "$OCTAVIA_CONF" ovn "${prefix}_ca_cert" "$INT_CA_DIR/ca-chain.pem"
        iniset "$OCTAVIA_CONF" ovn "${prefix}_certificate" "$INT_CA_DIR/$DEVSTACK_CERT_NAME.crt"
        iniset "$OCTAVIA_CONF" ovn "${prefix}_private_key" \
            "$INT_CA_DIR/private/$DEVSTACK_CERT_NAME.key"
    fi
}

function ovn_lb_provider_configure {
    local stock="amphora:Amphora driver,octavia:Alias of the amphora driver"
    # The two variables are those of ovn-octavia-provider's plugin, so its local.conf carries over.
    ovn_lb_provider_enlist api_settings enabled_provider_drivers "ovn:OVN provider driver" \
        "${OCTAVIA_PROVIDER_DRIVERS:-$stock}"
    ovn_lb_provider_enlist driver_agent enabled_provider_agents ovn "${OCTAVIA_PROVIDER_AGENTS:-}"
    if [[ $OVN_LB_PROVIDER_IS_DEFAULT == True ]]; then
        iniset "$OCTAVIA_CONF" api_settings default_provider_driver ovn
    fi
    # DevStack gives Neutron the same two remotes, and makes them ssl: under tls-proxy.
    ovn_lb_provider_connect nb "$OVN_NB_REMOTE"
    ovn_lb_provider_connect sb "$OVN_SB_REMOTE"
    if is_service_enabled ovn-lb-node; then
        ovn_lb_provider_configure_node_api
    fi
}

function ovn_lb_provider_certificate {
    local file=$OVN_LB_NODE_DIR/$1 name=$2 signing=()
    if [[ $1 != ca ]]; then
        signing=(-CA "$OVN_LB_NODE_DIR/ca.crt" -CAkey "$OVN_LB_NODE_DIR/ca.key"
            -addext "basicConstraints=critical,CA:FALSE")
    fi
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 365 \
        -subj "/CN=$name" -keyout "$file.key" -out "$file.crt" "${signing[@]}" -addext "$3"
}

function ovn_lb_provider_configure_node_api {
    mkdir -p "$OVN_LB_NODE_DIR"
    ovn_lb_provider_certificate ca ca keyUsage=critical,keyCertSign
    ovn_lb_provider_certificate agent agent subjectAltName=IP:127.0.0.1
    iniset "$OCTAVIA_CONF" ovn node_api_port "$OVN_LB_NODE_API_PORT"
    iniset "$OCTAVIA_CONF" ovn node_api_ca_cert "$OVN_LB_NODE_DIR/ca.crt"
    iniset "$OCTAVIA_CONF" ovn node_api_certificate "$OVN_LB_NODE_DIR/agent.crt"
    iniset "$OCTAVIA_CONF" ovn node_api_private_key "$OVN_LB_NODE_DIR/agent.key"
}

# The chassis has its name only once Open vSwitch runs.
function ovn_lb_provider_start_node {
    local conf=$OVN_LB_NODE_DIR/node.conf chassis
    chassis=$(sudo ovs-vsctl get Open_vSwitch . external_ids:system-id)
    ovn_lb_provider_certificate node "${chassis//\"/}" extendedKeyUsage=clientAuth
    iniset "$conf" node agents "127.0.0.1:$OVN_LB_NODE_API_PORT"
    iniset "$conf" node ca_cert "$OVN_LB_NODE_DIR/ca.crt"
    iniset "$conf" node certificate "$OVN_LB_NODE_DIR/node.crt"
    iniset "$conf" node private_key "$OVN_LB_NODE_DIR/node.key"
    iniset "$conf" node ovsdb_socket "${OVS_RUNDIR:-/run/openvswitch}/db.sock"
    run_process ovn-lb-node "$(get_python_exec_prefix)/ovn-lb-node --config-file $conf" "" root
}

function ovn_lb_provider_configure_tempest {
    iniset "$TEMPEST_CONFIG" load_balancer provider ovn
    iniset "$TEMPEST_CONFIG" load_balancer enabled_provider_drivers \
        "$(iniget "$OCTAVIA_CONF" api_settings enabled_provider_drivers)"
    # Members see the client's own address, so their security groups have to admit it.
    iniset "$TEMPEST_CONFIG" load_balancer enable_security_groups True
    local text="true or false: break the connections of a member that leaves the rotation."
    iniset "$TEMPEST_CONFIG" load_balancer expected_flavor_capability \
        "cut_connections:$text The default is false."

    local option proxied=False features=loadbalancer-feature-enabled
    iniset "$TEMPEST_CONFIG" $features l4_protocol TCP
    iniset "$TEMPEST_CONFIG" $features not_implemented_is_error False
    if is_service_enabled ovn-lb-node; then
        proxied=True
    fi
    for option in l7_protocol pool_algorithms session_persistence terminated_tls; do
        iniset "$TEMPEST_CONFIG" $features ${option}_enabled $proxied
    done
}

if is_service_enabled o-api o-da; then
    case "$1 ${2:-}" in
        "stack pre-install")
            ovn_lb_provider_check
            ;;
        "stack install")
            echo_summary "Installing ovn-lb-provider"
            ovn_lb_provider_install
            ;;
        "stack post-config")
            echo_summary "Configuring ovn-lb-provider"
            ovn_lb_provider_configure
            ;;
        # Octavia's plugin starts and stops the processes that the provider itself runs in.
        "stack extra")
            if is_service_enabled ovn-lb-node; then
                ovn_lb_provider_start_node
            fi
            ;;
        "unstack ")
            stop_process ovn-lb-node
            ;;
        "stack test-config")
            if is_service_enabled tempest; then
                ovn_lb_provider_configure_tempest
            fi
            ;;
        "clean ")
            ovn_lb_provider_remove_package ovn-lb-provider
            rm -f "$OVN_LB_NODE_DIR"/{node.conf,{ca,agent,node}.{crt,key}}
            ;;
    esac
fi
