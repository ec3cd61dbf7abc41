state-dir: state
pipelines:
- name: golden
  source: log/data.ttl
  target: store
