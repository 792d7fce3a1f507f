"""Objects and API calls in the user's terms, for the log.

It uses ids, addresses and ports, and never a name or any other text that a user chose.
"""

from collections import Counter
from collections.abc import Collection, Sequence

from ovn_lb_provider.model.objects import Child, Kind, Listener, LoadBalancer, Member, Monitor, Ref

_NOUNS = {
    Kind.LOAD_BALANCER: "load balancer",
    Kind.LISTENER: "listener",
    Kind.POOL: "pool",
    Kind.MEMBER: "member",
    Kind.MONITOR: "health monitor",
    Kind.L7POLICY: "L7 policy",
    Kind.L7RULE: "L7 rule",
}


def describe(ref: Ref, child: Child | None = None) -> str:
    """Name an object, as in "member 7f3a (10.0.0.5:80)"."""
    name = f"{_NOUNS[ref.kind]} {ref.id}"
    match child:
        case Member(address=address, port=port):
            host = address if address.version == 4 else f"[{address}]"
            return f"{name} ({host}:{port})"
        case Listener():
            return f"{name} ({child.protocol} port {child.port})"
    return name


def describe_tree(verb: str, lb: LoadBalancer) -> str:
    """Describe a call, as in "create load balancer 9c1e (10.0.0.200) with 1 pool"."""
    vips = ", ".join(str(vip.address) for vip in lb.vips)
    name = f"{describe(lb.ref)} ({vips})" if vips else describe(lb.ref)
    return f"{verb} {_with(name, lb.refs - {lb.ref})}"


def describe_change(before: LoadBalancer, after: LoadBalancer, subjects: Collection[Ref]) -> str:
    """Describe a call about `subjects`, in a phrase that does not grow with their number."""
    old, new = before.children, after.children
    created = after.refs - before.refs
    deleted = (before.refs | set(subjects)) - after.refs
    kept = [ref for ref in subjects if ref.id in old and ref.id in new]
    updated = [ref for ref in kept if old[ref.id] != new[ref.id]]
    if not (created or updated or deleted):
        # Only something like a name has changed. A call about a member names its pool too.
        updated = [ref for ref in kept if ref.kind is not Kind.POOL] or kept
    if not (created or updated or deleted):
        return f"update {describe(after.ref)}"

    children = {**old, **new}
    verbs = {"create": created, "update": updated, "delete": deleted}
    text = _and([f"{verb} {_objects(refs, children)}" for verb, refs in verbs.items() if refs])
    touched = {*created, *updated, *deleted}
    pool_ids = {
        child.pool_id
        for ref in touched
        if isinstance(child := children.get(ref.id), Member | Monitor)
    }
    for pool_id in pool_ids - {ref.id for ref in touched}:
        text += f" in pool {pool_id}"
    return f"{text} of {describe(after.ref)}"


def counted(number: int, kind: Kind) -> str:
    plural = "L7 policies" if kind is Kind.L7POLICY else f"{_NOUNS[kind]}s"
    return f"{number} {_NOUNS[kind] if number == 1 else plural}"


def _objects(refs: Collection[Ref], children: dict[str, Child]) -> str:
    """Name the object that is first in the tree, and count the rest. Or else only count."""
    top = next(kind for kind in Kind if any(ref.kind is kind for ref in refs))
    first, *others = (ref for ref in refs if ref.kind is top)
    if others:
        return _counts(refs)
    return _with(describe(first, children.get(first.id)), set(refs) - {first})


def _with(name: str, refs: Collection[Ref]) -> str:
    return f"{name} with {_counts(refs)}" if refs else name


def _counts(refs: Collection[Ref]) -> str:
    numbers = Counter(ref.kind for ref in refs)
    return _and([counted(numbers[kind], kind) for kind in Kind if numbers[kind]])


def _and(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))
