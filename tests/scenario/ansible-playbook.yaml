# Beyond what is required, it sets only the floating IP and what would default to HTTP.
- name: Build a load balancer
  hosts: localhost
  gather_facts: false
  tags: [build]
  tasks:
    - name: Load balancer, with a floating IP
      openstack.cloud.loadbalancer:
        name: web
        vip_subnet: "{{ subnet }}"
        assign_floating_ip: true
        floating_ip_network: public
    - name: Listener
      openstack.cloud.lb_listener:
        name: web
        load_balancer: web
        protocol: TCP
        protocol_port: 80
    - name: Pool
      openstack.cloud.lb_pool:
        name: web
        listener: web
        protocol: TCP
    - name: Members
      openstack.cloud.lb_member:
        name: "{{ item }}"
        pool: web
        address: "{{ item }}"
        protocol_port: 80
      loop: "{{ members }}"
    - name: Health monitor
      openstack.cloud.lb_health_monitor:
        name: web
        pool: web
        type: TCP
        delay: 1
        health_monitor_timeout: 2
        max_retries: 1

- name: Delete it, part by part
  hosts: localhost
  gather_facts: false
  tags: [delete]
  tasks:
    - name: Health monitor
      openstack.cloud.lb_health_monitor:
        name: web
        state: absent
    # The module above does not wait, and Octavia answers 409 while a change is pending.
    - name: Members
      openstack.cloud.lb_member:
        name: "{{ item }}"
        pool: web
        state: absent
      loop: "{{ members }}"
      register: deletion
      until: deletion is succeeded
    - name: Pool
      openstack.cloud.lb_pool:
        name: web
        state: absent
    - name: Listener
      openstack.cloud.lb_listener:
        name: web
        state: absent
    - name: Load balancer, and its floating IP
      openstack.cloud.loadbalancer:
        name: web
        delete_floating_ip: true
        state: absent
