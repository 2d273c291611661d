# A scripted model, so that the example runs with no key. It gives these two replies to any ticket.
replies:
  - call: refund
    arguments: {order: "7", amount: 250}
  - say: '{"outcome": "refunded", "reply": "Sorry about the lamp. We have refunded 250."}'
