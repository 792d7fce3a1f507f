- hosts: all
  tasks:
    - name: Run every check and test, with the sandbox cloud
      become: true
      command: .ci/run
      args:
        chdir: "{{ zuul.project.src_dir }}"
      environment:
        SANDBOX_LOGS: "{{ ansible_user_dir }}/zuul-output/logs/sandbox"
