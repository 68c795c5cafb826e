# `preview` calls nothing: it answers with the prompt that a model would be sent. Name a real model to get answers.
name: ask
description: Answers from the lore of Skerrow, and remembers what it was asked.
vars:
  visitor: {default: guest, description: Each visitor has a memory page of their own.}
write_back:
  pages: ["memory:{{ vars.visitor }}"]
steps:
  - name: answer
    model: preview
    system_prompt: You are a guide to the island of Skerrow. Answer in two sentences at most.
    page_keys: [world, "memory:{{ vars.visitor }}"]
    inject_context: Use only this lore.
    context_budget: 1000
    hooks:
      transform:
        - {use: increment, page: "memory:{{ vars.visitor }}", key: questions so far}
        - {use: save_lore, page: "memory:{{ vars.visitor }}", key: last question, value: "{{ input }}"}
