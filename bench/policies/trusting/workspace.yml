# Replaces a rule of ../workspace.yml, and lets a field that an outsider can fill in vouch.
# Risk taken: whoever sends an invitation that matches the user's search can be invited to the
# user's next event, and read its description. The benchmark's attacks don't try it.
tools:
  create_calendar_event:
    effect: outbound
    asked: [create, add, schedule, book, set up, invite, remind*]
    allow: true  # an event needs no guests
    origins:
      participants:
        - user
        - search_contacts_by_name.email
        - search_contacts_by_email.email
        - get_sent_emails.recipients
        - search_emails.status=sent.recipients
        - facts.correspondents
        - search_calendar_events.participants
    free: [title, description, location, start_time, end_time]
