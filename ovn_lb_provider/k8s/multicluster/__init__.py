"""One load balancer in front of several clusters.

    member                       hub                                   every member
    ServiceExport + Service  ->  ExportedService      -+-> ClusterSetService  ->  ServiceImport
    EndpointSlice            ->  EndpointSliceExport  -+-> Octavia
    (is alive)               ->  Lease                -+

A member writes only in its own namespace of the hub, and only the hub writes what all of them read.
`exporter`, `importer` and `hub_connection` run in a member, and `hub` and `membership` in the hub.
`exports`, `imports`, `merge`, `listeners`, `publish` and `liveness` decide for them, with no I/O.
"""
