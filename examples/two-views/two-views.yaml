# Two reviews are written at the same time. Each saves its own, and the last step is sent both.
# `preview` answers with the prompt that a model would be sent. Name a real model to get answers.
name: two-views
description: Reviews a proposal from two sides at once, then weighs one review against the other.
steps:
  - name: review
    kind: splitter
    branches:
      - name: technical
        steps:
          - name: engineer
            model: preview
            system_prompt: Say how hard this proposal is to build, and what could break.
            hooks:
              transform:
                - {use: save_lore, key: technical review, value: "{{ output }}", weight: 7}
      - name: business
        steps:
          - name: accountant
            model: preview
            system_prompt: Say what this proposal would cost, and who would pay for it.
            hooks:
              transform:
                - {use: save_lore, key: business review, value: "{{ output }}", weight: 7}
  - name: recommend
    model: preview
    system_prompt: Recommend for or against the proposal.
    user_prompt: "{{ run.input }}"
    inject_context: Weigh these two reviews against each other.
