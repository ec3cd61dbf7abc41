state-dir: state
pipelines:
- name: golden
  source: log/changes.rdfp
  target: store
