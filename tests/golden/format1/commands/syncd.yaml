state-dir: state
pipelines:
- name: golden
  source: log
  target: store
  ignore-bad-tuples: true
