state-dir: state
pipelines:
- name: golden
  source: log
  target: store
  skolem-base: https://example.org/genid/
  default-graph: urn:default
  state-graph: urn:custom:state
  global-bnode-identity: true
  graphs:
    select:
    - urn:*
    - default
    drop:
    - urn:x*
    rename:
      urn:g: urn:h
