- project:
    check:
      jobs: &every-change
        - ovn-lb-provider-lint
        - ovn-lb-provider-unit
        - ovn-lb-provider-unit-trixie
        - ovn-lb-provider-functional
        - ovn-lb-provider-sandbox
        - ovn-lb-provider-tempest
    gate:
      jobs: *every-change
    periodic-weekly:
      jobs:
        - ovn-lb-provider-sandbox-ovn-23-03
        - ovn-lb-provider-sandbox-ovn-26-03
        - ovn-lb-provider-sandbox-long
        - ovn-lb-provider-tempest-no-tls
