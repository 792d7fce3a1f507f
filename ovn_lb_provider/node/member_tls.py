"""A probe's TLS, set up as HAProxy's is, so that a member which HAProxy cannot use fails."""

import ssl
from pathlib import Path

from ovn_lb_provider.model.options import PoolOptions, split_ciphers
from ovn_lb_provider.node.haproxy_config import secret_file


def context(options: PoolOptions, folder: Path) -> ssl.SSLContext:
    """Raise `OSError` if a secret in `folder` cannot be used."""
    made = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    made.check_hostname = False
    if options.tls_container_ref:
        made.load_cert_chain(folder / secret_file(options.tls_container_ref), password="")
    if options.ca_tls_container_ref:
        made.load_verify_locations(folder / secret_file(options.ca_tls_container_ref))
        if options.crl_container_ref:
            made.load_verify_locations(folder / secret_file(options.crl_container_ref))
            made.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    else:
        made.verify_mode = ssl.CERT_NONE
    if ciphers := split_ciphers(options.tls_ciphers).ciphers:
        made.set_ciphers(ciphers)
    if versions := [ssl.TLSVersion[each.replace(".", "_")] for each in options.tls_versions]:
        made.minimum_version, made.maximum_version = min(versions), max(versions)
    return made
