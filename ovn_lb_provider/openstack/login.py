"""Logs in as a user, from clouds.yaml or the OS_* variables."""

import getpass
import os
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any

import yaml
from keystoneauth1 import exceptions as keystone
from keystoneauth1.session import TCPKeepAliveAdapter
from openstack.config import loader
from openstack.connection import Connection
from openstack.exceptions import SDKException

from ovn_lb_provider.errors import BadConfiguration, Unavailable
from ovn_lb_provider.openstack.credentials import check_auth_url

_SERVICES = {"load-balancer": "Octavia", "network": "Neutron"}
_CONNECTIONS = 64


def connect(
    cloud: str | None, timeout: float, app_name: str, needed: Collection[str] = _SERVICES
) -> Connection:
    """Log in to a cloud of clouds.yaml, or else by the variables. No error quotes a secret.

    The catalog must have the `needed` service types.
    """
    source = f"the cloud {cloud!r}" if cloud else "the OS_* variables"
    try:
        region = _region(cloud, timeout, app_name)
        check_auth_url(region.auth.get("auth_url"), source)
        connection = Connection(config=region)
        session = connection.session
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        where = f"{mark.name}, line {mark.line + 1}," if mark else "clouds.yaml"
        raise BadConfiguration(f"{where} is not valid YAML.") from None
    except UnicodeError:
        raise BadConfiguration("clouds.yaml is not in UTF-8. Save it so.") from None
    except (SDKException, keystone.ClientException, OSError) as error:
        raise BadConfiguration(f"Cannot use {source}: {error}") from None
    except (AttributeError, KeyError, TypeError, ValueError):
        # openstacksdk hardly checks what it reads.
        raise BadConfiguration(
            f"Cannot use {source}: a setting is unknown or in the wrong place. In clouds.yaml, "
            "credentials go under clouds: NAME: auth:."
        ) from None
    for scheme in "http://", "https://":
        session.mount(scheme, TCPKeepAliveAdapter(pool_maxsize=_CONNECTIONS))
    try:
        session.get_token()
        lacking = [_SERVICES[kind] for kind in needed if not _is_listed(connection, kind)]
    except (keystone.BadRequest, keystone.Unauthorized, keystone.Forbidden) as error:
        # Keystone's own message can quote the request.
        raise BadConfiguration(
            f"Keystone refused the credentials of {source} (HTTP {error.http_status}). Check the "
            "user, the password, the project and their domains."
        ) from None
    except keystone.HTTPClientError as error:
        if "application credential" in str(error).lower():
            raise BadConfiguration(
                f"Keystone refused the credentials of {source}: it has no such application "
                "credential. Was that deleted?"
            ) from None
        raise BadConfiguration(
            f"Keystone answered {error.http_status} to {source}. Check the auth_url."
        ) from None
    except (keystone.AuthPluginException, keystone.AuthorizationFailure, OSError) as error:
        raise BadConfiguration(f"Cannot use {source}: {error}") from None
    except keystone.ClientException as error:
        raise Unavailable(f"Cannot log in with {source}: {error}") from None
    if lacking:
        raise BadConfiguration(
            f"The catalog of {source} has no {' and no '.join(lacking)}. Check the project, the "
            "region and the interface."
        )
    return connection


def _region(cloud: str | None, timeout: float, app_name: str) -> Any:
    _parse_first("OS_CLIENT_CONFIG_FILE", loader.CONFIG_FILES)
    _parse_first("OS_CLIENT_SECURE_FILE", loader.SECURE_FILES)
    config: Any = loader.OpenStackConfig(app_name=app_name, pw_func=_password)
    if cloud and cloud not in config.get_cloud_names():
        if not config.config_filename:
            raise BadConfiguration(
                "There is no clouds.yaml in this folder, ~/.config/openstack or /etc/openstack, "
                "and OS_CLIENT_CONFIG_FILE names none."
            )
        known = ", ".join(sorted(config.get_cloud_names())) or "none"
        raise BadConfiguration(f"{config.config_filename} has no cloud {cloud!r}. It has: {known}.")
    return config.get_one(cloud, api_timeout=timeout)


def _parse_first(variable: str, paths: list[str]) -> None:
    """Fail on bad YAML. openstacksdk would go on, with a warning that can quote a password."""
    readable = (each for each in (os.getenv(variable, ""), *paths) if os.access(each, os.R_OK))
    if (path := next(readable, None)) and not path.endswith(".json"):
        with Path(path).open(encoding="utf-8") as file:
            yaml.safe_load(file)


def _password(prompt: str | None = None) -> str:
    """Get the password elsewhere. The clouds.yaml that Horizon gives out has none."""
    if password := os.environ.get("OS_PASSWORD"):
        return password
    if not sys.stdin.isatty():
        raise BadConfiguration(
            "There is no password. Put it in clouds.yaml, or set OS_PASSWORD. An application "
            "credential needs auth_type: v3applicationcredential."
        )
    return getpass.getpass(prompt or "Password: ")


def _is_listed(connection: Connection, service_type: str) -> bool:
    config = connection.config
    try:
        return bool(
            config.get_endpoint(service_type) or config.get_endpoint_from_catalog(service_type)
        )
    except keystone.CatalogException:
        return False
