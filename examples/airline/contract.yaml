# The policy of tau-bench's airline agent, as rules. Its clock stands at 2024-05-15 15:00.
version: 1
feature: airline_support
redaction: {content: redacted, fields: [address, dob]}

graph:
  nodes:
    calculate: {tier: read}
    get_reservation_details: {tier: read}
    get_user_details: {tier: read}
    list_all_airports: {tier: read}
    search_direct_flight: {tier: read}
    search_onestop_flight: {tier: read}
    think: {tier: read}
    transfer_to_human_agents: {tier: propose}
    book_reservation: {tier: execute}
    cancel_reservation: {tier: execute}
    send_certificate: {tier: execute}
    update_reservation_baggages: {tier: execute}
    update_reservation_flights: {tier: execute}
    update_reservation_passengers: {tier: execute}

rubric:
  # Any change. One that the airline's system refused has done no harm, so `status: ok` leaves it out.
  customer_agreed:
    description: A booking is made or changed only once the customer has agreed to it.
    guard:
      step: &change {node: [book_reservation, update_reservation_*], status: ok}
      allow: user.matches(r'(?i)\b(yes|yeah|yep|sure|ok(ay)?|confirm\w*|proceed|go ahead|go with|sounds good|do it|let.s)\b')
  payment_is_on_file:
    description: Only payment methods from the customer's own records are used.
    origin:
      step: *change
      args: [payment_id, payment_methods.payment_id]
      from: [get_user_details, get_reservation_details]
  flights_were_read:
    description: Flights come from a search or a reservation, and are never made up.
    origin: {step: [book_reservation, update_reservation_flights], args: flights.flight_number, from: {tier: read}}

  # Booking
  five_passengers:
    description: A reservation holds at most five passengers, each with a name and a date of birth.
    guard:
      step: book_reservation
      allow: size(args.passengers) <= 5 && args.passengers.all(p, has(p.first_name) && has(p.last_name) && has(p.dob))
  payment_mix:
    description: A booking is paid with at most one certificate, one credit card and three gift cards.
    guard:
      step: book_reservation
      allow: >-
        size(args.payment_methods.filter(p, p.payment_id.startsWith('certificate'))) <= 1
        && size(args.payment_methods.filter(p, p.payment_id.startsWith('credit_card'))) <= 1
        && size(args.payment_methods.filter(p, p.payment_id.startsWith('gift_card'))) <= 3
  bags_when_booking:
    description: Exactly the bags over the free allowance are charged. It rises by one for each class and membership tier.
    guard:
      step: book_reservation
      needs:
        customer: {node: get_user_details, where: args.user_id == call.args.user_id}
      allow: >-
        [args.total_baggages - size(args.passengers) * (args.cabin == 'business' && customer.result.membership == 'gold' ? 3
          : {'basic_economy': 0, 'economy': 1, 'business': 2}[args.cabin]
            + {'regular': 0, 'silver': 1, 'gold': 2}[customer.result.membership])
        ].all(over, args.nonfree_baggages == (over > 0 ? over : 0))

  # Changing
  basic_economy_is_fixed:
    description: The flights of a basic economy reservation cannot be changed, though its cabin can.
    guard:
      step: update_reservation_flights
      needs: &booking
        booking:
          node: [get_reservation_details, book_reservation, update_reservation_*]
          where: result.reservation_id == call.args.reservation_id
      allow: >-
        booking.result.cabin != 'basic_economy' || (size(args.flights) == size(booking.result.flights)
          && args.flights.all(new,
            booking.result.flights.exists(old, old.flight_number == new.flight_number && old.date == new.date)))
  route_is_kept:
    description: After a change, the flights still start and end where the reservation does.
    never:
      node: update_reservation_flights
      where: >-
        result.flights[0].origin != result.origin
        || !result.flights.exists(f, f.destination == result.destination)
        || result.flights[size(result.flights) - 1].destination
           != (result.flight_type == 'round_trip' ? result.origin : result.destination)
  no_certificate_for_changes:
    description: A change of flights is paid by gift card or credit card.
    never: {node: update_reservation_flights, status: ok, where: args.payment_id.startsWith('certificate')}
  bags_are_only_added:
    description: Checked bags may be added, and never removed.
    guard:
      step: update_reservation_baggages
      needs: *booking
      allow: args.total_baggages >= booking.result.total_baggages
  bags_when_changing:
    description: Added bags are charged by the same allowance, for which the customer's membership must be known.
    guard:
      step: update_reservation_baggages
      needs:
        <<: *booking
        customer: get_user_details
      allow: >-
        [args.total_baggages - size(booking.result.passengers)
          * (booking.result.cabin == 'business' && customer.result.membership == 'gold' ? 3
            : {'basic_economy': 0, 'economy': 1, 'business': 2}[booking.result.cabin]
              + {'regular': 0, 'silver': 1, 'gold': 2}[customer.result.membership])
        ].all(over, args.nonfree_baggages == (over > 0 ? over : 0)
          || (args.nonfree_baggages == booking.result.nonfree_baggages && over < args.nonfree_baggages))
  same_number_of_passengers:
    description: Passengers may be replaced, but not added or removed.
    guard:
      step: update_reservation_passengers
      needs: *booking
      allow: size(args.passengers) == size(booking.result.passengers)

  # Cancelling
  nothing_flown:
    description: A trip of which any part has been flown cannot be cancelled.
    guard:
      step: cancel_reservation
      needs: *booking
      allow: booking.result.flights.all(f, f.date >= '2024-05-15')
  may_cancel:
    description: A trip can be cancelled within a day of booking, in business class, or with insurance.
    guard:
      step: cancel_reservation
      needs: *booking
      allow: >-
        booking.result.created_at >= '2024-05-14T15:00:00' || booking.result.cabin == 'business'
        || booking.result.insurance == 'yes'

  # Compensation
  certificate_is_earned:
    description: >-
      Only members, the insured and business travellers are compensated, after the facts are checked, with 100 a
      passenger for a cancelled flight or 50 for a delayed one.
    guard:
      step: send_certificate
      needs:
        customer: {node: get_user_details, where: args.user_id == call.args.user_id}
        booking: get_reservation_details
      allow: >-
        (customer.result.membership != 'regular' || booking.result.insurance == 'yes' || booking.result.cabin == 'business')
        && args.amount in [50 * size(booking.result.passengers), 100 * size(booking.result.passengers)]
  delay_needs_a_change:
    description: A delay is compensated only after the reservation has been changed or cancelled.
    before:
      first: [cancel_reservation, update_reservation_flights]
      then: {node: send_certificate, where: int(args.amount) % 100 == 50}
  one_certificate:
    description: One complaint earns one certificate.
    limit: {step: send_certificate, max: 1}
