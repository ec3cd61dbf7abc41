# /etc/syncd/syncd.yaml. After a change: sudo syncd check && sudo systemctl reload syncd
state-dir: /var/lib/syncd
# metrics: 127.0.0.1:9464

pipelines:
  # A directory of patches into an embedded store.
  - name: catalog
    source: /srv/patches
    target: /var/lib/syncd/store

  # An RDF Delta log into a server that requires a password.
  # - name: orders
  #   source: http://delta.example.org:1066/orders
  #   target:
  #     location: https://db.example.org/orders
  #     auth: {type: basic, user: syncd, password-file: /etc/syncd/db.password}
  #   poll: 5s

  # A growing file, applied at 02:30 UTC on weekdays.
  # - name: archive
  #   source: /srv/archive/patch.log
  #   target: http://localhost:3030/archive
  #   schedule: "30 2 * * 1-5"
