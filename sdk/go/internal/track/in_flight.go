package track

import "slices"

// A proxy that keeps asking and never answers is remembered this far back. Older responses count as unanswered.
const maxFlights = 64

// A flight is a response that awaits its answer.
type flight struct {
	nonce string
	// items has absent for a removal.
	items items
}

// identify finds out whose a resource in a response is.
func (s *subscription) identify(name string, content digest, present items) *item {
	sent := &item{digest: content}
	if known := present.get(name); known.matches(sent) {
		return known
	}
	for layer := range s.layers() {
		if known := layer.get(name); known.matches(sent) {
			return known
		}
	}
	sent.claims = either(sent, s.queued.get(name)).claims
	return sent
}

func (s *subscription) send(response Response, present items) flight {
	sent := flight{response.nonce, make(items, len(response.contents))}
	if s.listsAll() && !response.heartbeat {
		for layer := range s.layers() {
			for name := range layer {
				sent.items[name] = absent
			}
		}
	}
	for _, name := range response.removed {
		if s.covers(name) {
			sent.items[name] = absent
		}
	}
	for name, content := range response.contents {
		if s.covers(name) {
			sent.items[name] = s.identify(name, content, present)
		}
	}
	for name := range sent.items {
		delete(s.resend, name)
	}
	if !s.delta {
		clear(s.resend)
	}
	clear(s.queued)
	s.watching, s.hasSent, s.sentVersion = false, true, response.version
	s.flights = append(s.flights, sent)
	s.abandon(max(0, len(s.flights)-maxFlights))
	return sent
}

// abandon gives up on answers to the oldest flights.
func (s *subscription) abandon(count int) {
	for _, f := range s.flights[:count] {
		for name, sent := range f.items {
			s.doubt(name, sent)
			s.resendInDelta(name)
		}
	}
	s.flights = slices.Delete(s.flights, 0, count)
}

func (s *subscription) doubt(name string, sent *item) {
	if !sent.matches(s.held.get(name)) {
		s.unsure.add(name, sent)
	}
}

// State of the world needs no help here, since each response repeats everything.
func (s *subscription) resendInDelta(name string) {
	if s.delta && s.unsure[name] != nil {
		s.resend[name] = struct{}{}
	}
}

// answer settles the response with that nonce, once. It is an ACK if rejection is empty.
func (s *subscription) answer(nonce, rejection string) {
	at := slices.IndexFunc(s.flights, func(f flight) bool { return f.nonce == nonce })
	if at < 0 {
		return
	}
	s.abandon(at)
	answered := s.flights[0].items
	s.flights = slices.Delete(s.flights, 0, 1)
	s.answered, s.wasRefused = true, rejection != ""
	if rejection == "" {
		s.accept(answered)
	} else {
		s.refuse(answered, rejection)
	}
}

func (s *subscription) accept(answered items) {
	refusals, doubts := len(s.refused), len(s.unsure)
	for name, sent := range answered {
		delete(s.refused, name)
		switch {
		case !sent.isAbsent():
			s.held[name] = sent
			delete(s.unsure, name)
		case s.keepsRemoved():
			s.doubt(name, sent)
		default:
			delete(s.held, name)
			delete(s.unsure, name)
		}
	}
	// With one fault mended, the rest may pass: it may have been blamed only for sharing a response.
	for name, standing := range s.refused {
		if len(s.refused) < refusals || len(s.unsure) < doubts && !standing.named {
			s.resendInDelta(name)
		}
	}
}
