# One step decides, and another jumps on what it saved. On `preview`, the last word of the input decides.
name: route-question
description: Sends a question to the right desk.
steps:
  - name: classify
    model: preview
    system_prompt: "Answer with one word: billing, technical or other."
    hooks:
      transform:
        - {use: save_lore, key: topic, value: "{{ output | split | last | trim('.!?') | lower }}"}

  # A step without a model only runs its hooks. The first jump whose condition holds is taken.
  - name: route
    user_prompt: "{{ run.input }}"
    hooks:
      transform:
        - {use: jump, to: billing, when: lore('topic') == 'billing'}
        - {use: jump, to: technical, when: lore('topic') == 'technical'}

  - name: general
    model: preview
    system_prompt: You are the front desk.
    hooks: {transform: [{use: stop}]}

  - name: billing
    model: preview
    system_prompt: You are the billing desk.
    hooks: {transform: [{use: stop}]}

  - name: technical
    model: preview
    system_prompt: You are the technical desk.
