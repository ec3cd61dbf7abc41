state-dir: state
pipelines:
- name: golden
  source: log
  target: store
