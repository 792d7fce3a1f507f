"""Makes an HTTP client from a kubeconfig or the pod's account. Only this imports lightkube."""

import base64
import json
import os
import ssl
import subprocess
from pathlib import Path

import httpx2 as httpx
import lightkube
import yaml
from lightkube.config import client_adapter
from lightkube.config.kubeconfig import SingleConfig
from lightkube.config.models import User, UserExec

from ovn_lb_provider.errors import BadConfiguration
from ovn_lb_provider.k8s import NAME

ConfigError = lightkube.ConfigError
TIMEOUT = 10
_PLUGIN_SECONDS = 120


def of_kubectl() -> str | None:
    """Return the first file that kubectl would read, or None to use the pod's account."""
    files = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube/config")
    return next((each for each in files.split(os.pathsep) if Path(each).is_file()), None)


def client(path: str | None, option: str) -> httpx.Client:
    """Read the file and its credentials anew. Errors name `option`."""
    source = lightkube.KubeConfig
    try:
        config = (source.from_file(path) if path else source.from_service_account()).get()
        assert config, "it has no current context"
        if config.user and config.user.exec and not (config.user.token or config.user.token_file):
            config = config._replace(user=_from_plugin(config, config.user.exec))
        params = client_adapter.ConnectionParams(httpx.Timeout(TIMEOUT)).httpx_params(config)
        # Python 3.13 demands extensions that older clusters' CAs lack, and that kubectl does not.
        params["verify"].verify_flags &= ~ssl.VERIFY_X509_STRICT
        return httpx.Client(**params, headers={"User-Agent": NAME})
    except yaml.YAMLError:
        # The parser's message quotes the file, which holds credentials.
        raise BadConfiguration(f"{option}: {path} is not valid YAML") from None
    except Exception as error:
        cause = f"cannot use {path}" if path else "it is unset outside a cluster"
        detail = f"{error} is missing" if isinstance(error, KeyError) else error
        raise BadConfiguration(f"{option}: {cause}: {detail}") from error


def _from_plugin(config: SingleConfig, plugin: UserExec) -> User:
    """Run a credential plugin. lightkube's own code takes neither `v1` nor a certificate."""
    cluster = {"server": config.cluster.server}
    if authority := config.cluster.certificate_auth_data:
        cluster["certificate-authority-data"] = authority
    spec = {"interactive": False, "cluster": cluster}
    request = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": spec}
    env = {**os.environ, **{each.name: each.value for each in plugin.env or ()}}
    program = config.abs_file(plugin.command) if "/" in plugin.command else plugin.command
    done = subprocess.run(
        [program, *(plugin.args or ())],
        env=env | {"KUBERNETES_EXEC_INFO": json.dumps(request)},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        timeout=_PLUGIN_SECONDS,
    )
    if done.returncode:
        raise ConfigError(f"its plugin {plugin.command} exited with {done.returncode}")
    status = json.loads(done.stdout)["status"]
    certificate, key = (
        base64.b64encode(status.get(each, "").encode()).decode() or None
        for each in ("clientCertificateData", "clientKeyData")
    )
    return User(token=status.get("token"), client_cert_data=certificate, client_key_data=key)
