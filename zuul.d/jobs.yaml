- job:
    name: ovn-lb-provider-tox
    parent: openstack-tox
    abstract: true
    description: Runs tox with the versions that this repository pins.
    nodeset: debian-bookworm
    vars:
      tox_constraints_file: "{{ ansible_user_dir }}/{{ zuul.project.src_dir }}/tools/constraints.txt"

- job:
    name: ovn-lb-provider-lint
    parent: ovn-lb-provider-tox
    description: Checks style, types and release notes.
    vars:
      tox_envlist: pep8,mypy,releasenotes

- job:
    name: ovn-lb-provider-unit
    parent: ovn-lb-provider-tox
    description: Runs the unit tests on Python 3.11.
    vars:
      tox_envlist: py3

- job:
    name: ovn-lb-provider-unit-trixie
    parent: ovn-lb-provider-unit
    description: Runs the unit tests on Python 3.13.
    nodeset: debian-trixie-8GB

- job:
    name: ovn-lb-provider-functional
    parent: ovn-lb-provider-tox
    description: Tests the driver and the agent against real OVSDB servers.
    irrelevant-files: &prose
      - ^.*\.md$
      - ^releasenotes/.*$
    vars:
      tox_envlist: functional
      bindep_profile: test functional

- job:
    name: ovn-lb-provider-sandbox
    description: |
      Runs tools/test, whose scenario tests send packets through the sandbox cloud: all of them
      on the default version of OVN, and a short set on the others.
    nodeset: debian-trixie-8GB
    timeout: 5400
    irrelevant-files: *prose
    run: playbooks/sandbox.yaml
    post-run: playbooks/sandbox-post.yaml
    vars:
      sandbox_arguments: ""
      # Empty for the default.
      sandbox_ovn: ""

- job:
    name: ovn-lb-provider-sandbox-ovn-23-03
    parent: ovn-lb-provider-sandbox
    description: Runs the provider's functional and scenario tests on OVN 23.03.
    vars:
      sandbox_arguments: &provider-suites tests/functional tests/scenario
      sandbox_ovn: "23.03"

- job:
    name: ovn-lb-provider-sandbox-ovn-26-03
    parent: ovn-lb-provider-sandbox
    description: Runs the provider's functional and scenario tests on OVN 26.03.
    vars:
      sandbox_arguments: *provider-suites
      sandbox_ovn: "26.03"

- job:
    name: ovn-lb-provider-sandbox-long
    parent: ovn-lb-provider-sandbox
    description: Runs the long tests, among them those on the kernel datapath under QEMU.
    timeout: 10800
    vars:
      sandbox_arguments: --long

- job:
    name: ovn-lb-provider-tempest
    parent: devstack-tempest
    description: Runs octavia-tempest-plugin's API tests on DevStack, with TLS to OVN.
    timeout: 9000
    irrelevant-files: *prose
    required-projects:
      - openstack/neutron
      - openstack/octavia
      - openstack/octavia-lib
      - openstack/octavia-tempest-plugin
      - openstack/python-octaviaclient
    vars:
      devstack_plugins:
        neutron: https://opendev.org/openstack/neutron
        octavia: https://opendev.org/openstack/octavia
        octavia-tempest-plugin: https://opendev.org/openstack/octavia-tempest-plugin
        ovn-lb-provider: "https://{{ zuul.project.canonical_name }}"
      devstack_localrc:
        DISABLE_AMP_IMAGE_BUILD: true
        OCTAVIA_NODE: api
        OVN_LB_PROVIDER_IS_DEFAULT: true
        Q_AGENT: ovn
      devstack_services:
        neutron-qos: true
        o-api: true
        o-da: true
        o-hk: true
        octavia: true
        tls-proxy: true
        # Volumes and object storage play no part.
        c-api: false
        c-bak: false
        c-sch: false
        c-vol: false
        s-account: false
        s-container: false
        s-object: false
        s-proxy: false
      tempest_plugins:
        - octavia-tempest-plugin
      tempest_test_regex: ^octavia_tempest_plugin\.tests\.api\.v2
      tempest_concurrency: 2
      # Tempest's environment, not one of ours.
      tox_envlist: all

- job:
    name: ovn-lb-provider-tempest-no-tls
    parent: ovn-lb-provider-tempest
    description: Runs the same tests with plain TCP to OVN.
    vars:
      devstack_services:
        tls-proxy: false
