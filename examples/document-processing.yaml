# Three stages share the pipeline's context: each is sent what the earlier ones saved.
name: process-document
description: Classifies a document, finds its claims, and summarises it.
steps:
  - name: classify
    model: preview
    system_prompt: Say what kind of document this is, and who it is for.
    hooks:
      transform:
        - {use: save_lore, key: kind, value: "{{ output }}", weight: 10}

  - name: claims
    model: preview
    system_prompt: List the claims that the document makes.
    # By default a step is given the previous step's output. These stages want the document itself.
    user_prompt: "{{ run.input }}"
    inject_context: Known so far.
    hooks:
      transform:
        - {use: save_lore, key: claims, value: "{{ output }}", weight: 9}

  - name: summarise
    model: preview
    system_prompt: Summarise the document in three sentences.
    user_prompt: "{{ run.input }}"
    inject_context: Known so far.
