state-dir: state
pipelines:
- name: golden
  source: log/changes
  target: store
