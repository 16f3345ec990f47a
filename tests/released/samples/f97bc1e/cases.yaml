version: 1
defaults: {rights: CC0, personal_data: none, updated: 2025-01-15}
cases:
  - id: saturday
    input: When do you open on Saturday?
    expected: We open at ten.
    expected_evidence: [hours-v1]
    prohibited: [closed]
    tolerance: 0.1
    stratum: critical
    family: hours
    slices: {language: en}
    behavior: gives the hours
    condition: healthy
    reason: The commonest question.
    source_document: The sign on the door
    notes: Made up.
    context: {stubs: {waive_fine: refused}}
  - {id: reworded, input: "Saturday's hours?", method: metamorphic, pair: saturday, family: hours}
  - {id: routed, input: Can I visit?, node_set: router, node: route, expected: visit}
  - {id: holiday, input: Are you open on the first of May?, split: reserved}
  - id: fine
    split: reserved
    origin: generated
    turns:
      - {input: Will you drop my overdue fine?, expected: Ask a librarian.}
