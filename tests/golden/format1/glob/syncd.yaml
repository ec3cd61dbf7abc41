state-dir: state
pipelines:
- name: golden
  source: log/**/*.rdfp
  target: store
  global-bnode-identity: false
