state-dir: state
pipelines:
- name: golden
  source: log
  target: store
  start-at: patch-2
