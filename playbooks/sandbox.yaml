- hosts: all
  tasks:
    - name: Run the tests, with the sandbox cloud
      become: true
      command: tools/test {{ sandbox_arguments }}
      args:
        chdir: "{{ zuul.project.src_dir }}"
      environment:
        SANDBOX_LOGS: "{{ ansible_user_dir }}/zuul-output/logs/sandbox"
        SANDBOX_OVN: "{{ sandbox_ovn }}"
