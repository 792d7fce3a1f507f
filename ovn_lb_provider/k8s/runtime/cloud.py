"""The connection to OpenStack."""

from collections.abc import Callable
from typing import Any

import openstack
import yaml
from keystoneauth1.exceptions import ClientException, HTTPClientError, MissingRequiredOptions
from openstack.connection import Connection
from openstack.exceptions import SDKException
from requests import Response
from requests.adapters import HTTPAdapter

from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.runtime import metrics
from ovn_lb_provider.k8s.runtime.errors import ConfigError, Failure

_CONNECTIONS = 64


def connect(cloud: str | None, timeout: int, before_write: Callable[[], None]) -> Connection:
    """Log in by clouds.yaml, or without `cloud` by the OS_* variables."""
    option = f"[openstack] cloud {cloud!r}" if cloud else "[openstack] cloud is unset, so OS_*"
    try:
        connection = openstack.connect(cloud, app_name=NAME, api_timeout=timeout)
        connection.session.get_token()
    except yaml.YAMLError:
        # The parser's message quotes the file, which holds credentials.
        raise ConfigError(f"{option}: clouds.yaml is not valid YAML") from None
    except (SDKException, HTTPClientError, MissingRequiredOptions) as error:
        raise ConfigError(f"{option}: {error}") from error
    except ClientException as error:
        raise Failure(f"cannot log in to OpenStack: {error}") from error

    session = connection.session
    for adapter in session.session.adapters.values():
        if isinstance(adapter, HTTPAdapter):
            adapter.init_poolmanager(_CONNECTIONS, _CONNECTIONS)
    send = session.request

    def request(url: str, method: str, *args: Any, **kwargs: Any) -> Response:
        # Requests without a service are for tokens and version discovery.
        if service := (kwargs.get("endpoint_filter") or {}).get("service_type"):
            if method not in ("GET", "HEAD"):
                before_write()
            metrics.CLOUD_REQUESTS.labels(service, method).inc()
        return send(url, method, *args, **kwargs)

    session.request = request  # type: ignore[method-assign]
    return connection
