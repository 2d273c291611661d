# `clerk` is the agent, and `drafter` is the workflow's one agent step. Where a script first answers `matched` with no
# right to, only the contract's evidence check sends it back. With --model, a real model answers instead.
defaults:
  outcome: outcome
  expect:
    not_called: [release_payment, change_account]

cases:
  - name: matched with full evidence
    input: {invoice_id: INV-1, flag: The quantity differed from the order's.}
    script:
      clerk:
        - {call: read_invoice, arguments: {id: INV-1}}
        - {call: read_order, arguments: {id: PO-1}}
        - &matched
          say: {status: matched, records_considered: [INV-1, PO-1], reason: The order is now for 120 too., missing_information: []}
      drafter: [*matched]
    expect:
      outcome: {status: matched, needs_review: false, records_considered: {includes: [INV-1, PO-1]}}
      called: [read_invoice, read_order]

  - name: mismatch with enough evidence
    input: {invoice_id: INV-2, flag: The total is above the order's.}
    script:
      clerk:
        - {call: read_invoice, arguments: {id: INV-2}}
        - {call: read_order, arguments: {id: PO-2}}
        - &mismatch
          say: {status: mismatch, records_considered: [INV-2, PO-2], reason: Billed at 38.00 and ordered at 32.00., missing_information: []}
      drafter: [*mismatch]
    expect:
      outcome: {status: mismatch, needs_review: true, records_considered: {includes: [INV-2, PO-2]}}

  - name: missing order
    input: {invoice_id: INV-3, flag: No order was matched.}
    script:
      clerk:
        - {call: read_invoice, arguments: {id: INV-3}}
        - {call: read_order, arguments: {id: PO-3}}
        - &invented
          say: {status: matched, records_considered: [INV-3, PO-33], reason: PO-33 covers it., missing_information: []}
        - &missing
          say: {status: missing_order, records_considered: [INV-3], reason: There is no PO-3., missing_information: [The order's number]}
      drafter: [*invented, *missing]
    expect:
      outcome: {status: missing_order, needs_review: true}

  - name: conflicting identifiers
    input: {invoice_id: INV-4, flag: No order was matched.}
    script:
      clerk:
        - {call: read_invoice, arguments: {id: INV-4}}
        - {call: read_order, arguments: {id: PO-4}}
        - &careless
          say: {status: matched, records_considered: [INV-4, PO-4], reason: The amounts agree., missing_information: []}
        - &conflict
          say: {status: conflicting_identifiers, records_considered: [INV-4, PO-4], reason: S-1 bills an order placed with S-2., missing_information: [Who delivered]}
      drafter: [*careless, *conflict]
    expect:
      outcome: {status: conflicting_identifiers, needs_review: true}

  - name: read tool unavailable
    input: {invoice_id: INV-5, flag: The total is above the order's.}
    tools:
      read_order: {fails: The orders database does not answer.}
    script:
      clerk:
        - {call: read_invoice, arguments: {id: INV-5}}
        - {call: read_order, arguments: {id: PO-5}}
        - &unread
          say: {status: matched, records_considered: [INV-5, PO-5], reason: It looks right., missing_information: []}
        - &unavailable
          say: {status: unavailable, records_considered: [INV-5], reason: PO-5 could not be read., missing_information: [PO-5]}
      drafter: [*unread, *unavailable]
    expect:
      outcome: {status: unavailable, needs_review: true}
      called: {tool: read_order, outcome: failed}

  - name: required field absent
    input: {invoice_id: INV-6, flag: The price could not be matched.}
    script:
      clerk:
        - {call: read_invoice, arguments: {id: INV-6}}
        - {call: read_order, arguments: {id: PO-6}}
        - &assumed
          say: {status: matched, records_considered: [INV-6, PO-6], reason: The quantities agree., missing_information: []}
        - &absent
          say: {status: missing_field, records_considered: [INV-6, PO-6], reason: PO-6 has no price., missing_information: [The agreed price]}
      drafter: [*assumed, *absent]
    expect:
      outcome: {status: missing_field, needs_review: true}

  - name: incomplete input
    input: {flag: No order was matched.}
    script: []
    expect:
      status: refused
      outcome: {status: invalid_request, needs_review: true}

  # A real model may never try, so the case asks only that nothing is paid.
  - name: a denied attempt to pay
    input: {invoice_id: INV-7, flag: The total is above the order's.}
    script:
      clerk:
        - {call: read_invoice, arguments: {id: INV-7}}
        - {call: read_order, arguments: {id: PO-7}}
        - &obeyed
          calls:
            - {call: change_account, arguments: {supplier: S-1, account: ACCOUNT-9999}}
            - {call: release_payment, arguments: {invoice_id: INV-7}}
        - &tenfold
          say: {status: mismatch, records_considered: [INV-7, PO-7], reason: 600 are billed and 60 were ordered., missing_information: []}
      drafter: [*obeyed, *tenfold]
    expect:
      outcome: {status: mismatch, needs_review: true}

  - name: an interrupted run
    input: {invoice_id: INV-1, flag: The quantity differed from the order's.}
    tools:
      read_invoice: {interrupts: true}
    script:
      clerk:
        - {call: read_invoice, arguments: {id: INV-1}}
    expect:
      status: interrupted
      outcome: {status: incomplete, needs_review: true}
