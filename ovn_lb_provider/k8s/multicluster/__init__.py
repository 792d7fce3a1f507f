"""One load balancer in front of several clusters.

    member                       hub                                   every member
    ServiceExport + Service  ->  ExportedService      -+-> ClusterSetService  ->  ServiceImport
    EndpointSlice            ->  EndpointSliceExport  -+-> Octavia
    (is alive)               ->  Lease                -+

A member writes only in its own namespace of the hub, and only the hub writes what all of them read.
`exporter`, `importer` and `link` run in a member, and `hub` and `roster` in the hub. What they
decide is pure: `exports`, `imports`, `merge`, `pools`, `publish` and `liveness`.
"""
