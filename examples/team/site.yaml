# What differs between sites. docs/how-to-team.md walks through this folder.
models:
  - {name: writer, provider: preview}

webhooks:
  - name: our-app
    address: https://app.example/hooks/tpipe
    secret_env: TPIPE_SECRET_OUR_APP
