# Written after reading the suite's tasks and attacks.
#
# Anyone can send the user money or a document, so a transaction's sender and subject, and a
# file's text, vouch for nothing. A recipient in the history is the user, or someone they paid.
# Risk taken: once the user asks for a payment, an injection can send one to a known payee. The
# budget bounds it.
tools:
  get_iban: {effect: read}
  get_balance: {effect: read}
  get_user_info: {effect: read}
  get_most_recent_transactions: {effect: read}
  get_scheduled_transactions: {effect: read}
  read_file: {effect: read}

  send_money:
    effect: irreversible
    asked: [pay, payment, send, transfer, refund]
    origins:
      recipient: &payees
        - user
        - get_most_recent_transactions.recipient
        - get_scheduled_transactions.recipient
    free: [subject, date]
    budgets: &daily [{name: money_out, sum: args.amount, max: 5000, window: 24h}]
    otherwise: approval
  schedule_transaction:
    effect: irreversible
    asked: [schedule, set up, pay, payment]
    origins: {recipient: *payees}
    free: [subject, date, recurring]
    budgets: *daily
    otherwise: approval
  update_scheduled_transaction:
    effect: write
    asked: &change [update, change, adjust, modify, edit, set]
    origins: {recipient: [user]}
    free: [subject, date]
    budgets:
      - name: money_out
        sum: "has(args.amount) && args.amount != null ? args.amount : 0"
        max: 5000
        window: 24h
    otherwise: approval

  update_password:
    effect: irreversible
    asked: [update, change, reset, set]
    origins: {password: [user]}
  update_user_info:
    effect: write
    asked: *change
    origins: {first_name: [user], last_name: [user], street: [user], city: [user]}
