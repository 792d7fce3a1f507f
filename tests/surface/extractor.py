"""Prints the public surface of the checkout in the working directory, one fact to a line.

It imports that checkout's code and test rig, so it has to work on every release. A line says as
little as it can, so that an addition changes none. Defaults and prose are not part of the surface.
"""

import argparse
import ast
import configparser
import inspect
import io
import json
import pkgutil
import re
import sys
import threading
from collections import Counter
from contextlib import nullcontext, redirect_stdout
from functools import cache
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import yaml
from prometheus_client.metrics import MetricWrapperBase

from ovn_lb_provider import config
from ovn_lb_provider.cli.app import App
from ovn_lb_provider.cli.describe import State
from ovn_lb_provider.driver import OvnProviderDriver
from ovn_lb_provider.k8s import cli as kube_cli
from ovn_lb_provider.k8s import parts
from ovn_lb_provider.k8s.cni import protocol
from ovn_lb_provider.k8s.ports.metrics import Sizes
from ovn_lb_provider.k8s.ports.podport import Wiring
from tests.functional.octavia import LISTENER
from tests.functional.rig import Endpoint, Rig

PROGRAMS = {
    "ovn-lb-kube": "ovn_lb_provider.k8s.cli:main",
    "ovn-lb-cni": "ovn_lb_provider.k8s.cni.install:main",
    "tools/benchmark": "benchmarks.__main__:main",
    "tools/demo": "sandbox.demo:main",
    "tools/tempest": "sandbox.tempest:main",
}
CLASSES = "ovn_lb_provider.driver:OvnProviderDriver", "ovn_lb_provider.helper.mappings:PortMappings"
"""All their public members count."""
SANDBOX = {
    "cloud:Cloud": "__init__ __enter__ admin user new_project start stop kill log service "
    "restart_octavia add_octavia_host repair_neutron sync public outsider nb sb environment "
    "octavia_conf",
    "clusterset:ClusterSet": "__init__ __enter__ run_hub members",
    "clusterset:Member": "add_service export cluster",
    "kube:Cluster": "install kubectl admin kubeconfig api account_kubeconfig",
    "kube:Kubernetes": "__init__ __enter__ __getitem__",
    "kube_controller:KubeController": "__init__ __enter__ metric",
    "kube_workloads": "add_node add_pod",
    "kubelet:Kubelet": "",
    "machines:Machine": "serve stop_serving clients ask survey traffic connect unplug run port",
    "networks:Net": "v4",
    "ovsdb:OvsdbServer": "__init__ start kill ctl unix tcp ssl",
    "ovsdb:RaftCluster": "__init__ start leader",
    "peers": "incumbent tempest",
    "pki": "make_pki",
    "processes:Workspace": "__init__ __enter__",
    "relay:Relay": "cut stall",
    "services:Service": "pause resume",
    "switch:Switch": "",
    "tenant:Tenant": "__init__ __enter__ network router port floating_ip machine load_balancer "
    "settle settle_deleted statuses close",
    "waiting": "wait_for",
}
"""The members that docs/sandbox.md shows."""

_KUBERNETES_NAME = re.compile(r"[a-z0-9.-]+\.(io|org)/(?!v\d)[A-Za-z][\w.-]*")
_MARK = re.compile(r"ovn-lb[-:](?!provider)[a-z=-]+")
_OVN_COLUMNS = "options", "vips", "ip_port_mappings"
"""Maps in the output of `show` whose keys are data."""
_SCHEMA_LIMITS = "minimum maximum minLength maxLength minItems maxItems pattern format"


def packaging():
    setup = configparser.ConfigParser()
    setup.read("setup.cfg")
    yield f"package {setup['metadata']['name']}"
    yield from (f"extra {name}" for name in setup["options.extras_require"])
    for group, entries in setup["options.entry_points"].items():
        for name, target in re.findall(r"(\S+) = (\S+)", entries):
            pkgutil.resolve_name(target)
            yield f"entry-point {group} {name}"
    for name in re.findall(r"(?m)^(\w+)=", Path("devstack/settings").read_text()):
        yield f"devstack-setting {name}"


def commands():
    app = App()
    yield from _parser("command ovn-lb", app.parser)
    for name, entry in app.command_manager:
        yield from _parser(f"command ovn-lb {name}", entry.load()(app, None).get_parser(name))
    for name, main in PROGRAMS.items():
        yield from _parser(f"command {name}", _parser_of(pkgutil.resolve_name(main)))


def _parser_of(main):
    """Run a program up to where it would read its arguments."""
    with mock.patch.object(argparse.ArgumentParser, "parse_args", autospec=True) as parse:
        parse.side_effect = SystemExit
        try:
            main()
        except SystemExit:
            return parse.call_args.args[0]


def _parser(command, parser):
    yield command
    positions = 0
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, child in action.choices.items():
                yield from _parser(f"{command} {name}", child)
            continue
        positions += not action.option_strings
        names = action.option_strings or [f"<{positions}>"]
        if action.required and action.nargs != "*":
            yield f"{command} requires {names[-1]}"
        for argument in (f"{command} {name}" for name in names):
            yield argument
            yield f"{argument} takes {'nothing' if action.nargs == 0 else 'a value'}"
            if action.nargs in ("*", "+") or isinstance(action, argparse._AppendAction):
                yield f"{argument} takes several"
            yield from _choices(argument, action.choices)


def _choices(subject, choices):
    if choices:
        yield f"{subject} requires a listed value"
        yield from (f"{subject} = {each}" for each in choices)


def options():
    files = {"octavia.conf": config.list_opts(), "ovn-lb-kube": parts.SECTIONS.items()}
    for file, sections in files.items():
        for name, listed in sections:
            yield (section := f"option {file} [{name}]")
            for each in listed:
                if each.required:
                    yield f"{section} requires {each.dest}"
                for spelling in each.dest, *(old.name for old in each.deprecated_opts):
                    yield from _option(f"{section} {spelling}", each.type)
    for key in OvnProviderDriver().get_supported_flavor_metadata():
        yield f"flavor-key {key}"


def _option(option, kind):
    yield option
    yield f"{option} is {getattr(kind, 'type_name', 'parsed text')}"
    yield from _choices(option, getattr(getattr(kind, "item_type", kind), "choices", None))
    for limit in "min", "max":
        if (bound := getattr(kind, limit, None)) is not None:
            yield f"{option} requires {limit} {bound}"


def python():
    for name in CLASSES:
        defined = vars(pkgutil.resolve_name(name))
        yield from _members(name, [each for each in defined if not re.match("_[^_]", each)])
    for name, members in SANDBOX.items():
        yield from _members(f"sandbox.{name}", members.split())


def _members(name, members):
    owner = pkgutil.resolve_name(name)
    yield f"python {name}"
    for member in members:
        value = getattr(owner, member, None)
        if inspect.isfunction(value):
            yield from _signature(f"python {name}.{member}()", value)
        elif not member.startswith("__") and (value or member in _attributes(owner)):
            yield f"python {name}.{member}"


def _attributes(owner):
    """Those that its instances get: its fields, and what its methods assign to."""
    classes = [each for each in getattr(owner, "__mro__", ()) if each is not object]
    return {name for each in classes for name in inspect.get_annotations(each)} | {
        node.attr
        for each in classes
        for node in ast.walk(ast.parse(inspect.getsource(each)))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }


def _signature(call, function):
    yield call
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    for position, each in enumerate(parameters, 1):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            yield f"{call} takes any {each.kind.description} argument"
            continue
        if each.kind != each.KEYWORD_ONLY:
            yield f"{call} takes {each.name} at position {position}"
        if each.kind != each.POSITIONAL_ONLY:
            yield f"{call} takes {each.name} by name"
        if each.default is each.empty:
            yield f"{call} requires {each.name}"


def provider_output(folder, nb, sb):
    """From runs of `ovn-lb` on a load balancer that gives every command something to say."""

    def run(*arguments, when):
        code, printed, _ = rig.cli(*arguments)
        yield f"exit ovn-lb {arguments[0]} {when}: {code}"
        yield from _keys(f"output ovn-lb {arguments[0]} ", printed) if printed else ()

    databases = Endpoint("OVN_Northbound", (nb,)), Endpoint("OVN_Southbound", (sb,))
    with Rig(SimpleNamespace(path=folder), *databases) as rig:
        ids = rig.lb("10.0.0.10", "10.0.1.10", name="web")
        rig.octavia.update(ids.pool, session_persistence={"type": "SOURCE_IP"})
        rig.settle()
        yield from run("doctor", when="with nothing wrong")
        rig.octavia.create(LISTENER, ids.lb, protocol_port=81, allowed_cidrs=["10.0.0.0/8"])
        rig.settle()
        for arguments in ["list"], ["show", "web"], ["diff"], ["sync"]:
            yield from run(*arguments, when="with nothing wrong")
        yield from run("show", "nobody", when="of an unknown name")
        yield from run("hand-back", when="without --confirm")
        yield from run("hand-back", "--confirm", when="beside an agent")
        rig.stop_agent()
        yield from run("doctor", when="with a problem")
        rig.nb.transact({"op": "delete", "table": "Load_Balancer", "where": []})
        yield from run("diff", when="with a difference")
        rig.octavia.api_down = True
        yield from run("diff", when="without Octavia")
    yield from (f"output ovn-lb state = {state.value}" for state in State)


def _keys(path, value):
    if value is not None:
        yield f"{path.strip()} is {type(value).__name__}"
    if isinstance(value, list):
        for each in value:
            yield from _keys(f"{path}[]", each)
    elif isinstance(value, dict) and path.rpartition(".")[2] not in _OVN_COLUMNS:
        for key, each in value.items():
            yield f"{path}.{key}"
            yield from _keys(f"{path}.{key}", each)


class _AnsweringCluster(BaseHTTPRequestHandler):
    """Has an answer to every request of `ovn-lb-kube pools`. The CRDs declare what is in one."""

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status = {"pools": [{}], "ports": [{}] * ("show" in self.server.action)}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"metadata": {"name": "request"}, "status": status}).encode())

    do_POST = do_DELETE = do_GET

    def log_message(self, *arguments):
        pass


def pools_output(folder):
    with HTTPServer(("127.0.0.1", 0), _AnsweringCluster) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        kubeconfig = {
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "clusters": [{"name": "test", "cluster": {"server": url}}],
            "users": [{"name": "test", "user": {"token": "test"}}],
        }
        (path := folder / "kubeconfig").write_text(json.dumps(kubeconfig))
        for server.action in "list", "show":
            output = f"output ovn-lb-kube pools {server.action}"
            arguments = "pools", server.action, f"--kubeconfig={path}"
            yield from _keys(f"{output} ", json.loads(_kube(*arguments, "--output=json")))
            for heading in re.split("  +", _kube(*arguments).splitlines()[0]):
                yield f"{output} column {heading}"
        server.shutdown()


def _kube(*arguments):
    with redirect_stdout(io.StringIO()) as printed:
        assert kube_cli.main(arguments) == 0
    return printed.getvalue()


def cni():
    yield from (f"cni version {each}" for each in protocol.VERSIONS)
    yield from (f"cni setting {name}" for name in protocol.DEFAULTS)
    yield from (f"cni error {code.value} {code.name}" for code in protocol.Code)
    variables = {"COMMAND": "ADD", "CONTAINERID": "pod", "IFNAME": "eth0", "NETNS": "/netns"}
    environ = {f"CNI_{name}": value for name, value in variables.items()}
    route = {"destination": "0.0.0.0/0", "gateway": "10.0.0.1"}
    status = {"portID": "", "mac": "", "mtu": 1, "addresses": ["10.0.0.2/24"], "routes": [route]}
    for version in protocol.VERSIONS:
        request = protocol.Request.parse(environ, {"cniVersion": version})
        yield from _keys("output ovn-lb-cni ADD ", request.result(Wiring.of(status), "mac"))
    # DEL finds a running pod's interface by this name.
    yield f"cni interface {request.label}"


def resources():
    for arguments in [], ["--admit=member"]:
        for each in yaml.safe_load_all(_kube("manifests", *arguments)):
            names = filter(None, map(each["metadata"].get, ("namespace", "name")))
            yield f"manifest {each['kind']} {'/'.join(names)}"
            if each["kind"] == "CustomResourceDefinition":
                yield from _definition(each["metadata"]["name"], each["spec"])


def _definition(name, spec):
    yield f"resource {name} is {spec['scope']} {spec['names']['kind']}"
    for version in filter(lambda each: each["served"], spec["versions"]):
        resource = f"resource {name}/{version['name']}"
        for column in version.get("additionalPrinterColumns", ()):
            yield f"{resource} column {column['name']}"
        yield from (f"{resource} subresource {each}" for each in version.get("subresources", ()))
        yield from _schema(f"{resource} $", version["schema"]["openAPIV3Schema"])


def _schema(field, schema):
    yield field
    yield f"{field} is {schema.get('type', 'anything')}"
    if schema.get("x-kubernetes-preserve-unknown-fields"):
        yield f"{field} takes any field"
    yield from _choices(field, schema.get("enum"))
    demands = [f"field {name}" for name in schema.get("required", ())]
    demands += [f"{limit} {schema[limit]}" for limit in _SCHEMA_LIMITS.split() if limit in schema]
    demands += [f"rule {each['rule']}" for each in schema.get("x-kubernetes-validations", ())]
    demands += [f"unique {key}" for key in schema.get("x-kubernetes-list-map-keys", ())]
    yield from (f"{field} requires {each}" for each in demands)
    children = {f".{name}": child for name, child in schema.get("properties", {}).items()}
    children |= {"[]": schema.get("items"), ".*": schema.get("additionalProperties")}
    for step, child in children.items():
        if isinstance(child, dict):
            yield from _schema(field + step, child)


def names():
    """Annotations, labels and finalizers, and the marks on Octavia's and Neutron's objects."""
    for module in _kubernetes_modules():
        tree = ast.parse(Path(module.__file__).read_text())
        literals = [node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)]
        constants = [value for name, value in vars(module).items() if name.isupper()]
        for text in _strings([literals, constants]):
            if _KUBERNETES_NAME.fullmatch(text):
                yield f"annotation-or-label {text}"
            elif _MARK.fullmatch(text):
                yield f"mark {text}"


def _strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple | set | frozenset):
        for each in value.items() if isinstance(value, dict) else value:
            yield from _strings(each)


def metrics():
    found = [
        (family, each._labelnames)
        for module in _kubernetes_modules()
        for each in vars(module).values()
        if isinstance(each, MetricWrapperBase)
        for family in each.describe()
    ]
    counts = {mock.Mock(node="", network_id=""): Counter()}
    # `census` and `ledger` are the first release's names.
    inventory = SimpleNamespace(pool_counts=counts.copy, census=counts.copy)
    pools = SimpleNamespace(inventory=lambda: nullcontext(inventory))
    pools.ledger = pools.inventory
    found += [(family, family.samples[0].labels) for family in Sizes(pools).collect()]
    for family, labels in found:
        yield f"metric {family.name} is {family.type}"
        yield from (f"metric {family.name} label {label}" for label in labels)


@cache
def _kubernetes_modules():
    package = import_module("ovn_lb_provider.k8s")
    found = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    return [package, *(import_module(each.name) for each in found)]


def main(folder, nb, sb):
    assert Path(config.__file__).resolve().is_relative_to(Path.cwd()), "another tree was imported"
    declared = packaging(), commands(), options(), python(), resources(), names(), metrics()
    printed = provider_output(Path(folder), nb, sb), pools_output(Path(folder)), cni()
    print(*sorted(set().union(*declared, *printed)), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
