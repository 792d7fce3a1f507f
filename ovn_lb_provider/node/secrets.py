"""One proxy's certificates and keys, as files in its folder."""

import asyncio
import ssl
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import lru_cache

from ovn_lb_provider.model.options import PoolOptions, split_ciphers
from ovn_lb_provider.model.proxy import ProxyConfig
from ovn_lb_provider.node.haproxy import Haproxy
from ovn_lb_provider.node.haproxy_config import secret_file


class SecretFiles:
    def __init__(self, haproxy: Haproxy) -> None:
        self._haproxy, self._arrived = haproxy, asyncio.Event()
        self._context = lru_cache(self._new_context)

    def store(self, pems: Mapping[str, str]) -> None:
        for ref, pem in pems.items():
            if not self._has([ref]):
                self._haproxy.write(secret_file(ref), pem)
                self._arrived.set()
                self._arrived.clear()

    def lacking(self, config: ProxyConfig) -> tuple[str, ...]:
        """Name the listeners and pools whose secrets are not all here."""
        return tuple(key for key, refs in config.secrets_by_owner.items() if not self._has(refs))

    async def member_tls(self, options: PoolOptions) -> ssl.SSLContext | None:
        """Return TLS as HAProxy speaks it, so that a member which it cannot use fails its check."""
        while not self._has(options.secret_refs):
            await self._arrived.wait()
        # HAProxy refuses the same, and says why.
        with suppress(OSError):
            return self._context(options)
        return None

    def _has(self, refs: Iterable[str]) -> bool:
        return all((self._haproxy.folder / secret_file(ref)).exists() for ref in refs)

    def _new_context(self, options: PoolOptions) -> ssl.SSLContext:
        made, folder = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), self._haproxy.folder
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
