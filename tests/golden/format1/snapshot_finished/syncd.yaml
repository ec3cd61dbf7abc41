state-dir: state
pipelines:
- name: golden
  source: log/*.rdfp
  target: store
  start-at: patch-2.rdfp
  snapshot:
    files:
    - log/dump.nq.gz
    labels: jena
