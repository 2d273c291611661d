# A scripted model, so that the example runs with no key. Each conversation gets these replies, whatever is said.
replies:
  - say: Let me look at your orders.
    call: my_orders
    pace: 0.05
  - say: >-
      I am sorry that the desk lamp of order 7 arrived broken. You need not send it back. I can refund the whole $250
      to the card that you paid with, and your bank should show it within five working days. Please confirm that below.
    call: refund
    arguments: {order: 7}
    pace: 0.08
  - say: That is settled. Is there anything else that I can do for you?
    pace: 0.05
  - say: I am a scripted model, and this is the end of my script. Start a new chat, or set TACKROOM_MODEL to a real one.
    pace: 0.05
