# Each user has a page. A run without `vars.user`, or with a blank one, is refused.
name: chat
description: A chat that remembers each user's conversation.
vars:
  user: {description: Whose session this is.}
conversation: "session:{{ vars.user }}"
write_back: {pages: ["session:{{ vars.user }}"]}
steps:
  - name: reply
    model: preview
    system_prompt: You are a bookseller.
    page_keys: ["session:{{ vars.user }}"]
    hooks:
      transform:
        - {use: save_lore, key: last request, value: "{{ input }}"}
---
name: recommend
description: Reads a user's session without changing it.
vars:
  user: {description: Whose session to read.}
steps:
  - name: recommend
    model: preview
    system_prompt: Recommend one book to this customer.
    page_keys: ["session:{{ vars.user }}"]
