state-dir: state
pipelines:
- name: golden
  source: log/data.ttl
  target: store
  transformers:
  - name: Ldio:VersionObjectCreator
    config:
      member-type: urn:T
