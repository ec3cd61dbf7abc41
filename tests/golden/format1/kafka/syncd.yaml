state-dir: state
pipelines:
- name: golden
  source:
    location: ${GOLDEN_SOURCE}
  target: store
