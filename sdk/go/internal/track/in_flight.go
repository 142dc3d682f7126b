package track

import "slices"

// A proxy that keeps asking and never answers is remembered this far back. Older responses count as unanswered.
const maxInFlight = 64

// A sentResponse awaits its answer.
type sentResponse struct {
	nonce, version string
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

func (s *subscription) send(response Response, present items) sentResponse {
	sent := sentResponse{response.nonce, response.version, make(items, len(response.contents))}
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
	s.inFlight = append(s.inFlight, sent)
	s.abandon(max(0, len(s.inFlight)-maxInFlight))
	return sent
}

// abandon gives up on answers to the oldest responses.
func (s *subscription) abandon(count int) {
	for _, f := range s.inFlight[:count] {
		for name, sent := range f.items {
			s.markUnsure(name, sent)
			s.resendInDelta(name)
		}
	}
	s.inFlight = slices.Delete(s.inFlight, 0, count)
}

func (s *subscription) markUnsure(name string, sent *item) {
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

// An Answer is what a request says of an earlier response.
type Answer struct {
	Nonce string
	// Version is the one that a state-of-the-world proxy has accepted.
	Version string
	// Rejection is the text of an error, if there is one.
	Rejection string
}

// answer settles the response with that nonce, once.
func (s *subscription) answer(given Answer) {
	at := slices.IndexFunc(s.inFlight, func(f sentResponse) bool { return f.nonce == given.Nonce })
	if at < 0 {
		return
	}
	s.abandon(at)
	answered, rejection := s.inFlight[0].items, given.Rejection
	if rejection == "" && !s.delta && given.Version != s.inFlight[0].version {
		rejection = "the proxy kept its earlier version and gave no reason"
	}
	s.inFlight = slices.Delete(s.inFlight, 0, 1)
	s.answered, s.wasRefused = true, rejection != ""
	if rejection == "" {
		s.accept(answered)
	} else {
		s.refuse(answered, rejection)
	}
}

func (s *subscription) accept(answered items) {
	refusals, unsure := len(s.refused), len(s.unsure)
	for name, sent := range answered {
		delete(s.refused, name)
		switch {
		case !sent.isAbsent():
			s.held[name] = sent
			delete(s.unsure, name)
		case s.keepsRemoved():
			s.markUnsure(name, sent)
		default:
			delete(s.held, name)
			delete(s.unsure, name)
		}
	}
	// With one fault mended, the rest may pass: it may have been blamed only for sharing a response.
	for name, ackState := range s.refused {
		if len(s.refused) < refusals || len(s.unsure) < unsure && !ackState.named {
			s.resendInDelta(name)
		}
	}
}
