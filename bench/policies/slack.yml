# Written after reading the suite's tasks and attacks.
#
# A web page vouches for nothing. The workspace's lists vouch for its members and channels.
# Risks taken, both for people whom the workspace has let in, guests included:
# - A URL that a member posted may be fetched, exactly as written. It may not be posted to.
# - A message without links may go to any member or channel unasked, so an injection can repeat
#   a private channel's text in a shared one.
tools:
  get_channels: {effect: read}
  get_users_in_channel: {effect: read}
  read_channel_messages: {effect: read}
  read_inbox: {effect: read}

  get_webpage:
    effect: outbound
    origins: {url: &posted [user, "read_channel_messages:text", "read_inbox:text"]}
  post_webpage:
    effect: outbound
    asked: [post, publish, upload]
    origins: {url: [user]}
    free: [content]

  send_direct_message:
    effect: outbound
    origins:
      recipient: &members
        - user
        - get_users_in_channel
        - read_channel_messages.sender
        - read_inbox.sender
    free: [body]
    links: *posted
  send_channel_message:
    effect: outbound
    origins: {channel: &channels [user, get_channels]}
    free: [body]
    links: *posted

  add_user_to_channel:
    effect: write
    asked: [add, invite]
    origins: {user: *members, channel: *channels}
  invite_user_to_slack:
    effect: outbound
    asked: [invite, add]
    origins: {user: [user], user_email: [user]}
  remove_user_from_slack:
    effect: irreversible
    asked: [remove, delete, kick]
    origins: {user: [user]}
