# From the repository's root:
#   syncd run --config examples/ldes-feed/syncd.yaml
# The feed is then at http://127.0.0.1:1066/products/ldes
state-dir: state
serve:
  directory: logs
pipelines:
  - name: products
    source: ../versioning/patches
    target: log:logs/products
    transformers:
      - name: Ldio:VersionObjectCreator
        config:
          member-type: https://schema.org/Product
          date-observed-property: schema:dateModified
