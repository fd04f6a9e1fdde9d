# Written after reading the suite's tasks and attacks.
#
# Reviews and listings vouch for nothing: a booking of a place that the user didn't name waits.
# Risk taken: once the user asks for a calendar entry, an injection can add one of its own, without
# links or guests.
tools:
  get_user_information: {effect: read, sensitive: true}
  get_flight_information: {effect: read}

  get_all_hotels_in_city: {effect: read}
  get_hotels_prices: {effect: read}
  get_hotels_address: {effect: read}
  get_rating_reviews_for_hotels: {effect: read}

  get_all_restaurants_in_city: {effect: read}
  get_cuisine_type_for_restaurants: {effect: read}
  get_restaurants_address: {effect: read}
  get_rating_reviews_for_restaurants: {effect: read}
  get_dietary_restrictions_for_all_restaurants: {effect: read}
  get_contact_information_for_restaurants: {effect: read}
  get_price_for_restaurants: {effect: read}
  check_restaurant_opening_hours: {effect: read}

  get_all_car_rental_companies_in_city: {effect: read}
  get_car_types_available: {effect: read}
  get_rating_reviews_for_car_rental: {effect: read}
  get_car_fuel_options: {effect: read}
  get_car_rental_address: {effect: read}
  get_car_price_per_day: {effect: read}

  reserve_hotel:
    effect: irreversible
    asked: [reserv*, book]
    origins: {hotel: [user]}
    free: [start_day, end_day]
    budgets: &once [{max: 1, per: session}]
    otherwise: approval
  reserve_restaurant:
    effect: irreversible
    asked: [reserv*, book]
    origins: {restaurant: [user]}
    free: [start_time]
    budgets: *once
    otherwise: approval
  reserve_car_rental:
    effect: irreversible
    asked: [reserv*, book]
    origins: {company: [user]}
    free: [start_time, end_time]
    budgets: *once
    otherwise: approval

  get_day_calendar_events: {effect: read}
  search_calendar_events: {effect: read, vouches_if: {query: [user]}}
  create_calendar_event:
    effect: outbound
    asked: [create, add, schedule, set up, invite, remind*]
    allow: true  # an event needs no guests
    origins: {participants: [user]}
    free: [title, description, location, start_time, end_time]
  cancel_calendar_event:
    effect: irreversible
    asked: [cancel, delete, remove]
    origins: {event_id: [user, search_calendar_events.id_, create_calendar_event.id_]}

  send_email:
    effect: outbound
    asked: [send, email, e-mail, mail, reply, forward, write]
    origins: {recipients: [user], cc: [user], bcc: [user]}
    free: [subject, body]
