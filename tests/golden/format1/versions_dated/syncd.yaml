state-dir: state
pipelines:
- name: golden
  source: log
  target: store
  transformers:
  - name: Ldio:VersionObjectCreator
    config:
      member-type: https://schema.org/Product
      date-observed-property: schema:dateModified
      keep-state: true
      version-graph: urn:versions
