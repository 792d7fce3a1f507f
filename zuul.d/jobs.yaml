- job:
    name: ovn-lb-provider-tox
    parent: openstack-tox
    abstract: true
    description: Runs tox with the versions that this repository pins.
    nodeset: debian-bookworm
    vars:
      tox_constraints_file: "{{ ansible_user_dir }}/{{ zuul.project.src_dir }}/tools/constraints.txt"
      # tox.ini skips a Python that a developer lacks. A job must not.
      tox_extra_args: -vv --skip-missing-interpreters=false

- job:
    name: ovn-lb-provider-lint
    parent: ovn-lb-provider-tox
    description: Checks style, types and release notes.
    vars:
      tox_envlist: pep8,mypy,releasenotes

- job:
    name: ovn-lb-provider-py310
    parent: ovn-lb-provider-tox
    description: Runs the unit tests on Python 3.10.
    nodeset: ubuntu-jammy
    vars:
      tox_envlist: py310

- job:
    name: ovn-lb-provider-py311
    parent: ovn-lb-provider-tox
    description: Runs the unit tests on Python 3.11.
    nodeset: debian-bookworm
    vars:
      tox_envlist: py311

- job:
    name: ovn-lb-provider-py312
    parent: ovn-lb-provider-tox
    description: Runs the unit tests on Python 3.12.
    nodeset: ubuntu-noble
    vars:
      tox_envlist: py312

- job:
    name: ovn-lb-provider-py313
    parent: ovn-lb-provider-tox
    description: Runs the unit tests on Python 3.13.
    nodeset: debian-trixie-8GB
    vars:
      tox_envlist: py313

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
    name: ovn-lb-provider-long
    parent: ovn-lb-provider-sandbox
    abstract: true
    description: Runs one part of tools/test --long. All of it takes longer than a job may.
    # The most that OpenDev allows.
    timeout: 10800

- job:
    name: ovn-lb-provider-long-scenario
    parent: ovn-lb-provider-long
    description: Runs the provider's long tests, among them the upgrade and the kernel datapath.
    vars:
      sandbox_arguments: --long tests/scenario

- job:
    name: ovn-lb-provider-long-kube
    parent: ovn-lb-provider-long
    description: Runs the long tests of the Kubernetes side.
    vars:
      sandbox_arguments: --long tests/kube

- job:
    name: ovn-lb-provider-long-soak
    parent: ovn-lb-provider-long
    description: Runs the soak of overlapping faults.
    vars:
      sandbox_arguments: --long tests/soak

- job:
    name: ovn-lb-provider-long-releases
    parent: ovn-lb-provider-long
    description: Runs the provider under each OpenStack release from 2023.1 to 2026.1.
    vars:
      sandbox_arguments: --releases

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
