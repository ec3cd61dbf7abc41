state-dir: state
pipelines:
- name: golden
  source: ${GOLDEN_SOURCE}
  target: store
