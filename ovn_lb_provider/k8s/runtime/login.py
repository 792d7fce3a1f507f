"""The controller's login to OpenStack, which follows the credential in clouds.yaml."""

from functools import cached_property
from typing import Any

from keystoneauth1 import exceptions as keystone
from keystoneauth1.identity.base import BaseIdentityPlugin
from openstack.connection import Connection

from ovn_lb_provider.errors import BadConfiguration, CredentialRefused, Unavailable
from ovn_lb_provider.k8s import NAME
from ovn_lb_provider.k8s.runtime.config import Section
from ovn_lb_provider.openstack import login


class Login:
    """Logs in on first use, so that a part which needs no cloud needs no credentials."""

    def __init__(self, options: Section) -> None:
        self._options = options
        self.refusal = ""
        """Why the last attempt to renew the token was refused."""

    @cached_property
    def connection(self) -> Connection:
        connection = self._connect()
        if isinstance(first := connection.session.auth, BaseIdentityPlugin):
            connection.session.auth = _Rereading(first, self)
        return connection

    def renew(self, project_id: str | None) -> Any:
        """Read the file again, and return the new token with its catalog."""
        try:
            session = self._connect().session
            # In another project we would find no load balancer, and make every one again.
            if session.get_project_id() != project_id:
                raise BadConfiguration(
                    "The new credential is another project's. That takes a restart."
                )
        except BadConfiguration as error:
            self.refusal = str(error)
            raise CredentialRefused("Keystone", self.refusal, 401) from None
        except Unavailable as error:
            raise keystone.ConnectFailure(str(error)) from None
        self.refusal = ""
        assert isinstance(session.auth, BaseIdentityPlugin)
        return session.auth.get_access(session)

    def _connect(self) -> Connection:
        try:
            return login.connect(self._options.cloud, self._options.timeout, NAME, needed=())
        except BadConfiguration as error:
            raise BadConfiguration(f"[openstack] cloud: {error}") from None


class _Rereading(BaseIdentityPlugin):
    """keystoneauth asks it for a token when the last has expired, or a service has refused that."""

    def __init__(self, first: BaseIdentityPlugin, source: Login) -> None:
        super().__init__(first.auth_url)
        assert first.auth_ref
        self.auth_ref, self._project_id = first.auth_ref, first.auth_ref.project_id
        self._source = source

    def get_auth_ref(self, session: object, **options: object) -> Any:
        return self._source.renew(self._project_id)
