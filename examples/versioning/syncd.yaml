# From the repository's root:
#   syncd sync --config examples/versioning/syncd.yaml
#   syncd history --config examples/versioning/syncd.yaml https://shop.example/product/kettle
state-dir: state
pipelines:
  - name: products
    source: patches
    target: store
    transformers:
      - name: Ldio:VersionObjectCreator
        config:
          member-type: https://schema.org/Product
          date-observed-property: schema:dateModified
          keep-state: true
          version-graph: https://shop.example/graph/versions
