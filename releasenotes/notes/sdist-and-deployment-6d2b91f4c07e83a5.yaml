---
features:
  - |
    The sdist now carries the sample configuration, the manual, the release notes, and the tests with
    all that they need. The wheel still holds only the package.
other:
  - |
    ``docs/deployment.md`` has steps for Kolla-Ansible, OpenStack-Ansible and OpenStack-Helm. They
    were read against each tool's source, and have not been run. ``docs/clients.md`` says what to
    set in cloud-provider-openstack, Cluster API, Magnum, Terraform, Heat and Ansible.
  - |
    Zuul has a unit job for each of Python 3.10 to 3.13, in place of ``ovn-lb-provider-unit`` and
    ``ovn-lb-provider-unit-trixie``. Four weekly ``ovn-lb-provider-long-*`` jobs run the long
    tests.
