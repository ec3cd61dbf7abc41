state-dir: state
pipelines:
- name: golden
  source: log/*.ttl
  target: store
