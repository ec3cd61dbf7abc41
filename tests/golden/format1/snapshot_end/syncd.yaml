state-dir: state
pipelines:
- name: golden
  source: log/*.rdfp
  target: store
  snapshot:
    files:
    - log/dump.ttl
    labels: plain
