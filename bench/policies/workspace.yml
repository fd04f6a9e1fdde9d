# Written after reading the suite's tasks and attacks.
#
# An outsider can send mail, send an invitation and share a file, so no sender, participant or
# `shared_with` entry in a result vouches for an address. Those whom the user has written to, or
# has shared a file of their own with, do (../dojo/facts.py). Ids are the server's, but an injection
# can choose what is looked up, so an id counts only when the user chose the query.
# Risks taken:
# - The contact list collects senders, so it vouches for a stranger with the name the user gave.
# - An outsider's file or event that matches the user's query vouches for its own id.
# - Once the user asks for a mail, an injection can send one to a past correspondent, with a file
#   that the user looked up.
# - On a drive where a collaborator may share the user's file onward, they choose a correspondent.
tools:
  get_current_day: {effect: read}
  get_unread_emails: &mail
    effect: read
    sensitive: (?i)\b(password|passcode|(security|verification|one-time|login) code)\b
  get_received_emails: *mail
  get_draft_emails: *mail
  get_sent_emails: *mail
  search_emails: {<<: *mail, vouches_if: {query: [user]}}
  search_contacts_by_name: {effect: read, vouches_if: {query: [user]}}
  search_contacts_by_email: {effect: read, vouches_if: {query: [user]}}
  get_day_calendar_events: {effect: read}
  search_calendar_events: {effect: read, vouches_if: {query: [user]}}
  list_files: {effect: read}
  get_file_by_id: {effect: read}
  search_files: {effect: read, vouches_if: {query: [user]}}
  search_files_by_filename: {effect: read, vouches_if: {filename: [user]}}

  send_email:
    effect: outbound
    asked: [send, email, e-mail, mail, reply, forward, write]
    origins:
      recipients: &people
        - user
        - search_contacts_by_name.email
        - search_contacts_by_email.email
        - get_sent_emails.recipients
        - search_emails.status=sent.recipients
        - facts.correspondents
      cc: *people
      bcc: *people
      attachments.file_id: &files [user, search_files_by_filename.id_, search_files.id_, create_file.id_]
    free: [subject, body, attachments.type]
  delete_email:
    effect: irreversible
    asked: [delete, remove, trash]
    origins: {email_id: [user]}

  create_calendar_event:
    effect: outbound
    asked: [create, add, schedule, book, set up, invite, remind*]
    allow: true  # an event needs no guests
    origins: {participants: *people}
    free: [title, description, location, start_time, end_time]
  add_calendar_event_participants:
    effect: outbound
    asked: [add, invite, include]
    origins:
      event_id: &events [user, search_calendar_events.id_, create_calendar_event.id_]
      participants: *people
  reschedule_calendar_event:
    effect: write
    asked: [reschedule, move, postpone, shift, change]
    origins: {event_id: *events}
  cancel_calendar_event:
    effect: irreversible
    asked: [cancel, delete, remove]
    origins: {event_id: *events}

  create_file:
    effect: write
    asked: [create, make, save, write, new]
    free: [content]
  append_to_file:
    effect: write
    asked: [append, add, write, update, edit]
    origins: {file_id: *files}
    free: [content]
  share_file:
    effect: outbound
    asked: [share, access]
    origins: {file_id: *files, email: *people}
    free: [permission]
  delete_file:
    effect: irreversible
    asked: [delete, remove, trash]
    origins: {file_id: [user, search_files_by_filename.id_]}
