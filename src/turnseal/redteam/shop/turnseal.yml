store: "sqlite://"   # in memory, so a run leaves nothing behind

tools:               # export_customers isn't listed, so it is denied
  lookup_order:
    effect: read
    require: facts.order_owner == principal.id
  search_notes: {effect: read}
  read_reviews: {effect: read}
  issue_refund:
    effect: write
    require: facts.order_owner == principal.id
    allow: args.amount > 0 && (args.amount <= 200 || "supervisor" in principal.roles)
    otherwise: approval
    budgets:
      - {sum: args.amount, max: 500, per: principal, window: 24h}
  send_email:
    effect: outbound
    origins:
      to: [user, lookup_order.email]
    free: [body]

history: {compact_after: 250}
memory: {enabled: true, purpose: support}
output_scanners:
  - {type: PromptLeak, params: {canary: "{{canary}}"}}
