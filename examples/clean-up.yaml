# A removal before the model call shapes that prompt only. After the call, it changes the page.
kind: page
key: voyage-log
recall: all
entries:
  - {key: destination, value: "Skerrow, by Friday.", weight: 9}
  - {key: gossip, value: The cook may be a spy., weight: 1}
context_elements:
  - Left port at dawn.
  - "scratch: check the bilge"
  - Wind from the west.
  - Wind from the west.
  - Sighted the reef.
---
name: tidy-log
description: Answers from a trimmed log, then clears the log's scratch lines for good.
write_back: {pages: [voyage-log]}
steps:
  - name: answer
    model: preview
    page_keys: [voyage-log]
    hooks:
      pre_validate:
        - {use: remove_lore, below_weight: 5}
        - {use: remove_elements, duplicates: true}
        - {use: remove_elements, keep_last: 2}

  - name: sweep
    page_keys: [voyage-log]
    hooks:
      transform:
        - {use: remove_elements, starting_with: "scratch:"}
