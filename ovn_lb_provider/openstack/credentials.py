"""Logs in with the sections of octavia.conf that Octavia itself uses."""

from contextlib import suppress
from typing import Any

from keystoneauth1 import exceptions, loading, session
from openstack.connection import Connection
from oslo_config import cfg

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.options import option_value

_DEFAULT_TIMEOUT = 30
_OLDER_NAMES = {
    "endpoint_override": "endpoint",
    "valid_interfaces": "endpoint_type",
    "cafile": "ca_certificates_file",
}
"""In `[neutron]`. They are the only names that Octavia 12 has."""


def connect(conf: cfg.ConfigOpts, service_type: str) -> Connection:
    """Return a connection for `network`, or for `load-balancer`."""
    if service_type == "network":
        credentials = Credentials(conf, "neutron", "service_auth")
        # An endpoint in [service_auth] is Octavia's.
        override = Credentials(conf, "neutron").get("endpoint_override")
        location = credentials.location()
        return Connection(
            session=credentials.session(), network_endpoint_override=override, **location
        )
    credentials = Credentials(conf, "octavia", "service_auth")
    login, location = credentials.session(), credentials.location()
    override = credentials.get("endpoint_override")
    # [service_auth] may name Keystone's region, or none. Octavia is where its Neutron is.
    nearby = location | {"region_name": Credentials(conf, "octavia", "neutron").get("region_name")}
    with suppress(exceptions.EndpointNotFound):
        if nearby["region_name"] and login.get_endpoint(service_type=service_type, **nearby):
            location = nearby
    return Connection(session=login, load_balancer_endpoint_override=override, **location)


def check_auth_url(url: object, source: str) -> None:
    """Require a scheme. keystoneauth would take anything else for a path in the catalog."""
    if url and not str(url).lower().startswith(("http://", "https://")):
        raise BadConfiguration(f"The auth_url of {source} must begin with https:// or http://.")


class Credentials:
    """Reads each setting from the first of `sections` that has it."""

    def __init__(self, conf: cfg.ConfigOpts, *sections: str) -> None:
        self._conf = conf
        self._sections = sections

    def session(self) -> session.Session:
        section = self._auth_section()
        loader: Any = loading.get_plugin_loader(self._auth_type(section))
        check_auth_url(self._option(section, "auth_url"), f"[{section}]")
        auth = loader.load_from_options_getter(lambda option: self._option(section, option.dest))
        cert = self.get("certfile")
        return session.Session(
            auth=auth,
            verify=self._verify(),
            cert=(cert, self.get("keyfile")) if cert and self.get("keyfile") else cert,
            timeout=self.get("timeout") or _DEFAULT_TIMEOUT,
            app_name="ovn-lb-provider",
        )

    def location(self) -> dict[str, Any]:
        """Return the region and the interface to pick from the catalog."""
        interfaces = self.get("valid_interfaces") or self.get("interface") or "public"
        if isinstance(interfaces, str):
            interfaces = interfaces.removesuffix("URL")
        return {"region_name": self.get("region_name"), "interface": interfaces}

    def get(self, name: str) -> Any:
        return next(filter(None, (self._option(each, name) for each in self._sections)), None)

    def _verify(self) -> str | bool:
        """Read `insecure` and `cafile` from one section, so that neither overrides another's."""
        for section in self._sections:
            if self._option(section, "insecure"):
                return False
            if cafile := self._option(section, "cafile"):
                return str(cafile)
        return True

    def _auth_section(self) -> str:
        """Return the first section that says whom to log in as."""
        for each in self._sections:
            self._register(each)
            section: str = self._conf[each].auth_section or each
            self._register(section)
            if auth_type := self._auth_type(section):
                try:
                    options = loading.get_auth_plugin_conf_options(auth_type)
                except exceptions.NoMatchingPlugin:
                    raise BadConfiguration(f"[{section}] has an unknown auth_type.") from None
                self._register_all(options, section)
                if any(self._option(section, option.dest) for option in options):
                    return section
        sections = "] or [".join(self._sections)
        raise BadConfiguration(f"There are no credentials with an auth_type in [{sections}].")

    def _auth_type(self, section: str) -> Any:
        return self._option(section, "auth_type") or self.get("auth_type")

    def _option(self, section: str, name: str) -> Any:
        self._register(section)
        value = option_value(self._conf, section, name)
        if not value and section == "neutron" and name in _OLDER_NAMES:
            self._register_all([cfg.StrOpt(older := _OLDER_NAMES[name])], section)
            # Octavia 12's default for one of them must not hide what `[service_auth]` says.
            source = self._conf.get_location(older, section)
            if source and source.location.is_user_controlled:
                return option_value(self._conf, section, older)
        return value

    def _register(self, section: str) -> None:
        options = [
            *loading.get_auth_common_conf_options(),
            *loading.get_session_conf_options(),
            *loading.get_adapter_conf_options(),
        ]
        self._register_all(options, section)

    def _register_all(self, options: list[cfg.Opt], section: str) -> None:
        for option in options:
            # Inside Octavia these exist already, some with deprecated names added.
            with suppress(cfg.DuplicateOptError):
                self._conf.register_opt(option, section)
