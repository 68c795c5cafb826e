# docs/how-to-support-desk.md walks through this.
models:
  - {name: support, provider: preview}

pages:
  - key: faq
    description: What the support desk may tell customers.
    recall: search
    file: faq.csv

pipelines:
  - name: answer-customer
    description: Answers from the FAQ, and asks a curator about what it lacks.
    conversation: "customer:{{ vars.customer }}"
    new_pages_expire_after_days: 365
    write_back: {pages: [faq], mode: propose}
    steps:
      - name: answer
        model: support
        page_keys: [faq]
        context_budget: 1500
        system_prompt: You answer a shop's customers, briefly. If the FAQ lacks the answer, reply only UNKNOWN.
        inject_context: This is the FAQ.
        hooks:
          transform:
            - use: save_lore
              when: output.strip().startswith("UNKNOWN")
              # Questions that differ only in case, spacing or the last mark make one proposal.
              key: "{{ ((run.input | lower).split() | join(' ')).rstrip('?!. ')[:300] }}?"
              # Customers never see it until a curator has written the answer and switched it on.
              enabled: false
            - use: set_text
              when: output.strip().startswith("UNKNOWN")
              text: I don't know, so I have passed your question to our team.
