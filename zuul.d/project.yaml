- project:
    check:
      jobs: &every-change
        - ovn-lb-provider-lint
        - ovn-lb-provider-py310
        - ovn-lb-provider-py311
        - ovn-lb-provider-py312
        - ovn-lb-provider-py313
        - ovn-lb-provider-functional
        - ovn-lb-provider-sandbox
        - ovn-lb-provider-tempest
    gate:
      jobs: *every-change
    periodic-weekly:
      jobs:
        - ovn-lb-provider-sandbox-ovn-23-03
        - ovn-lb-provider-sandbox-ovn-26-03
        - ovn-lb-provider-long-scenario
        - ovn-lb-provider-long-kube
        - ovn-lb-provider-long-soak
        - ovn-lb-provider-long-releases
        - ovn-lb-provider-tempest-no-tls
