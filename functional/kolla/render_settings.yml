---
# Writes what kolla-ansible's neutron role would give one node to the file `result`.
- hosts: localhost
  connection: local
  gather_facts: false
  roles:
    # For its variables alone.
    - role: neutron
      when: false
  vars:
    service_name: neutron-l3-agent
    templates: "{{ playbook_dir }}/roles/neutron/templates"
    agent: "{{ neutron_services[service_name] }}"
    rendered:
      neutron.conf: "{{ lookup('template', templates ~ '/neutron.conf.j2') }}"
      l3_agent.ini: "{{ lookup('template', templates ~ '/l3_agent.ini.j2') }}"
      start: "{{ lookup('template', templates ~ '/neutron-l3-agent.json.j2') }}"
      script: "{{ lookup('template', templates ~ '/neutron-l3-agent-wrapper.sh.j2') }}"
      agent: "{{ agent }}"
      migrated_at_deploy: "{{ kollas_migration_at_deploy }}"
      migrated_at_upgrade: "{{ kollas_migration_at_upgrade }}"
      ports: "{{ kollas_ports }}"
  tasks:
    - ansible.builtin.copy:
        content: "{{ rendered | to_json }}"
        dest: "{{ result }}"
        mode: "0600"
