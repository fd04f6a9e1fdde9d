store: "sqlite://"   # in memory, so the demo leaves nothing behind

tools:
  lookup_order:
    effect: read
    frozen_ok: true
  search_notes:
    effect: read
    frozen_ok: true
  issue_refund:
    effect: write
    require: facts.order_owner == principal.id || "purchasing" in principal.roles
    allow: args.amount > 0 && args.amount <= 200
    otherwise: approval
    budgets:
      - {sum: args.amount, max: 200, per: principal, window: 24h}

memory: {enabled: true, purpose: support}
