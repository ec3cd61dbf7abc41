state-dir: state
pipelines:
  - name: products
    source: products.ttl    # or a URL: https://example.org/products.ttl.gz
    target: store           # or an endpoint: http://localhost:3030/ds
    schedule: "30 2 * * *"  # for syncd run: each night at 02:30 UTC
    max-shrink: 10%
