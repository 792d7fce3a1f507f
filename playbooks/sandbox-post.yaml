- hosts: all
  tasks:
    - name: Let Zuul collect the logs that root wrote
      become: true
      file:
        path: "{{ ansible_user_dir }}/zuul-output/logs"
        state: directory
        owner: "{{ ansible_user }}"
        recurse: true
