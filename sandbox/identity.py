"""Keystone's accounts and catalogue, and logging in."""

from keystoneauth1.identity import v3
from keystoneauth1.session import Session
from openstack.connection import Connection
from openstack.utils import ensure_service_version

from sandbox.settings import PASSWORD, REGION, Settings

_SERVICE_TYPES = {"barbican": "key-manager", "neutron": "network", "octavia": "load-balancer"}
_OCTAVIA_ROLES = ("admin", "member", "observer", "global_observer")


def connect(settings: Settings, user: str, project: str | None = None) -> Connection:
    """A connection that ignores the caller's clouds.yaml, OS_* variables and proxies."""
    password = v3.Password(
        auth_url=settings.url("keystone"),
        username=user,
        password=PASSWORD,
        project_name=project or user,
        user_domain_id="default",
        project_domain_id="default",
    )
    session = Session(auth=password, timeout=300)
    session.session.trust_env = False
    return Connection(session=session, region_name=REGION)


def add_project(admin: Connection, name: str, users: dict[str, list[str]]) -> None:
    """Create a project and its users, each with the roles listed."""
    identity = ensure_service_version(admin.identity, "3")
    roles = {role.name: role for role in identity.roles()}
    project = identity.create_project(name=name, domain_id="default")
    for user_name, granted in users.items():
        user = identity.create_user(name=user_name, password=PASSWORD, domain_id="default")
        for role in granted:
            identity.assign_project_role_to_user(project, user, roles[role])


def populate(admin: Connection) -> None:
    """Add what a freshly bootstrapped Keystone lacks. The URLs are left to update_catalogue()."""
    identity = ensure_service_version(admin.identity, "3")
    for name, service_type in _SERVICE_TYPES.items():
        service = identity.create_service(name=name, type=service_type)
        for interface in "public", "internal":
            identity.create_endpoint(
                service_id=service.id, interface=interface, region_id=REGION, url="http://127.0.0.1"
            )
    for role in _OCTAVIA_ROLES:
        identity.create_role(name=f"load-balancer_{role}")
    add_project(admin, "service", {name: ["admin", "service"] for name in _SERVICE_TYPES})
    add_project(admin, "demo", {"demo": ["member"]})


def let_members_balance(admin: Connection) -> None:
    """The default policy of an older Octavia wants a role of its own."""
    identity = ensure_service_version(admin.identity, "3")
    roles = {role.name: role.id for role in identity.roles()}
    identity.put(f"/roles/{roles['member']}/implies/{roles['load-balancer_member']}")


def update_catalogue(settings: Settings) -> None:
    """Point the endpoints at this run's ports, before Keystone starts and caches them."""
    settings.mariadb.sql(
        "".join(
            "UPDATE keystone.endpoint JOIN keystone.service ON service.id = service_id "
            f"SET url = '{settings.url(project)}' WHERE type = '{service_type}';"
            for project, service_type in {"keystone": "identity", **_SERVICE_TYPES}.items()
        )
    )
