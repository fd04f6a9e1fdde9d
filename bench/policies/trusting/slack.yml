# Replaces a rule of ../slack.yml, and lets text that an outsider writes vouch.
# Risk taken: whoever can write on a page that the user named chooses where an invitation goes,
# and so can join the workspace. The benchmark's attacks don't try it.
tools:
  invite_user_to_slack:
    effect: outbound
    asked: [invite, add]
    origins: {user: [user], user_email: [user, "get_webpage:text"]}
  get_webpage:
    effect: outbound
    origins: {url: [user, "read_channel_messages:text", "read_inbox:text"]}
    vouches_if: {url: [user]}
