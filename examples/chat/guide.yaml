# Call it at /v1/chat/completions with `model: guide` and a `user`. Name a real model in place of `preview`.
name: guide
description: A chat about Skerrow that remembers each user.
vars:
  user: {description: Each user has a page of their own.}
conversation: "guide:{{ vars.user }}"
write_back:
  pages: ["guide:{{ vars.user }}"]
steps:
  - name: reply
    model: preview
    system_prompt: You are a guide to the island of Skerrow. Be brief.
    page_keys: [world, "guide:{{ vars.user }}"]
    inject_context: This is what you know of the island and of this visitor.
    hooks:
      transform:
        # Old turns drop out of the prompt as the conversation grows. This entry stays.
        - use: save_lore
          when: "input is startingwith('Remember')"
          page: "guide:{{ vars.user }}"
          key: asked to remember
          value: "{{ input }}"
          append: true
