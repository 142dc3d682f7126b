// Package track works out which generation of each object every proxy holds, from the snapshots that a
// control plane sets and the messages on its xDS streams. It has no I/O, no clock and no lock.
package track

import (
	"maps"
	"slices"
	"time"
)

const (
	// warmUp is how long Envoy may wait for something without saying so. It gives up after 15 s by default.
	warmUp = 20 * time.Second
	// linger is how long a closed stream keeps its place, since its proxy may be back or move to another replica.
	linger = 10 * time.Second
	// memory is how long a deletion is remembered for proxies, and a rollcall, that are away.
	memory = 5 * time.Minute
)

// A Generation is one generation of one object.
type Generation struct {
	UID    string
	Number int64
}

// A Tracker holds the state of one replica of a control plane.
type Tracker struct {
	nodes   map[string]*node
	proxies map[string]*proxy
	// touched are the ids of proxies whose ACK state may have changed.
	touched names
	// serial numbers snapshots and visits.
	serial uint64

	observations map[string]observed
	// unreported are the UIDs whose observation has changed.
	unreported  names
	hasObserved bool
}

type proxy struct {
	id      string
	visit   uint64
	streams []*Stream
	// closed are the streams that have ended and still keep their place.
	closed []*Stream
	// taken is whether Changes has ever named it.
	taken bool
	// Each is zero when it does not apply.
	startingUntil, expectingUntil time.Time
}

// New returns a tracker that knows nothing.
func New() *Tracker {
	return &Tracker{
		nodes: map[string]*node{}, proxies: map[string]*proxy{}, touched: names{},
		observations: map[string]observed{}, unreported: names{},
	}
}

func (t *Tracker) touch(p *proxy) { t.touched[p.id] = struct{}{} }

func (p *proxy) owesAnswer() bool {
	for _, stream := range p.streams {
		for _, sub := range stream.subscriptions {
			if len(sub.inFlight) > 0 && !sub.isEmpty() {
				return true
			}
		}
	}
	return false
}

// Tick ends what rests on time. It is meant to be called about once a second.
func (t *Tracker) Tick(now time.Time) {
	for _, p := range t.proxies {
		lapses := func(until *time.Time) bool {
			if until.IsZero() || now.Before(*until) || p.owesAnswer() {
				return false
			}
			*until = time.Time{}
			t.touch(p)
			return true
		}
		if p.dropClosed(func(s *Stream) bool { return !now.Before(s.lingersUntil) }) {
			t.touch(p)
		}
		if len(p.streams) > 0 {
			lapses(&p.startingUntil)
			if lapses(&p.expectingUntil) {
				p.stopExpecting()
			}
		} else if len(p.closed) == 0 {
			t.forget(p)
		}
	}
	t.expireNodes(now)
	t.expireDeletions(now)
}

func (p *proxy) stopExpecting() {
	for _, stream := range p.streams {
		for _, sub := range stream.subscriptions {
			clear(sub.awaited)
			clear(sub.queued)
		}
	}
}

func (t *Tracker) forget(p *proxy) {
	delete(t.proxies, p.id)
	// However long nobody asks for changes, they must not pile up.
	if !p.taken {
		delete(t.touched, p.id)
	}
}

// Changes says what to report. The observations are true once the ACK states of the proxies, as they are at
// any later time, have been reported.
type Changes struct {
	Proxies      []string
	Observations []Observation
	// Complete is whether the control plane has been through all its objects once.
	Complete bool
}

// Changes returns what has changed since it was last called, or else everything.
func (t *Tracker) Changes(everything bool) Changes {
	if everything {
		clear(t.touched)
		for _, p := range t.proxies {
			t.touch(p)
		}
		for uid := range t.observations {
			t.unreported[uid] = struct{}{}
		}
	}
	changes := Changes{Proxies: slices.Collect(maps.Keys(t.touched)), Complete: t.hasObserved}
	for id := range t.touched {
		if p := t.proxies[id]; p != nil {
			p.taken = true
		}
	}
	for uid := range t.unreported {
		changes.Observations = append(changes.Observations, t.observations[uid].Observation)
	}
	t.touched, t.unreported = names{}, names{}
	return changes
}

// HasChanges is whether Changes would return anything.
func (t *Tracker) HasChanges() bool { return len(t.touched)+len(t.unreported) > 0 }
