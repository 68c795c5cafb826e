pipelines:
  - name: draft-notes
    description: Turns a list of changes into release notes.
    write_back: {pages: [releases]}
    on_success:
      - {pipeline: announce, input: "Version {{ vars.version }}: {{ output }}"}
    on_failure:
      - {webhook: our-app}
    steps:
      - model: writer
        system_prompt: Rewrite these changes as release notes for users.
        hooks:
          pre_init:
            - {use: require, that: input | trim, message: there are no changes to describe}
          transform:
            - {use: save_lore, key: "{{ vars.version }}", value: "{{ output }}"}

  - name: announce
    on_success:
      - {webhook: our-app}
    on_failure:
      - {webhook: our-app}
    steps:
      - {model: writer, system_prompt: Announce this in one sentence.}

  - name: digest
    steps:
      - {model: writer, page_keys: [releases], user_prompt: Sum up our latest releases.}

schedules:
  - {name: weekly-digest, pipeline: digest, cron: 0 9 * * 1, timezone: Europe/Berlin}
