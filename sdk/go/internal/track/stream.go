package track

import (
	"maps"
	"slices"
	"time"

	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
)

// A Stream is one xDS stream of a proxy.
type Stream struct {
	proxy *proxy
	node  *node
	// typeURL is the one type that it carries, or empty for ADS.
	typeURL       string
	delta         bool
	subscriptions map[string]*subscription
	// lingersUntil is set when it closes, and replaced when a stream of its kind opens after that.
	lingersUntil time.Time
	replaced     bool
}

func (s *Stream) isAggregated() bool { return s.typeURL == resource.AnyType }

// A Request is a message from a proxy for which the server is about to create a watch.
type Request struct {
	TypeURL string
	Answer  Answer
	// Wildcard and Names are the whole subscription after it. The tracker keeps Names.
	Wildcard bool
	Names    map[string]struct{}
	// Version is what a state-of-the-world request declares to the cache. The host may have changed it.
	Version string
	// Declared are the resources that a delta stream's first request says it has.
	Declared map[string]string
	// Added are the names to which a delta request subscribes.
	Added []string
}

// A Repeat is what the cache has to send although it takes it to be delivered.
type Repeat struct {
	// All is for state of the world, and Names for delta.
	All   bool
	Names []string
	// LeavesSomeOut is whether the cache has a resource of this type that the request does not name.
	LeavesSomeOut bool
}

// Request takes in an answer and a subscription together, so that a name which has been dropped earns no credit.
func (t *Tracker) Request(stream *Stream, request Request, now time.Time) Repeat {
	sub, known := stream.subscriptions[request.TypeURL]
	if !known {
		sub = newSubscription(request.TypeURL, stream.delta)
		stream.subscriptions[request.TypeURL] = sub
	}
	for name := range request.Names {
		// The cache answers a request for no names with all that it has, and then takes those to be delivered.
		if !stream.delta && !sub.covers(name) && !stream.node.snapshot[sub.typeURL].get(name).isAbsent() {
			sub.resend[name] = struct{}{}
		}
	}
	sub.subscribe(request.Wildcard, request.Names)
	if !known {
		sub.inherit(request, stream.node)
	}
	hadAnswered := sub.answered
	sub.answer(request.Answer)
	for _, name := range request.Added {
		// To subscribe again is to have dropped it in between.
		if sub.held[name] != nil {
			sub.markUnsure(name, absent)
			sub.resendInDelta(name)
		}
	}
	if sub.wildcard && (!known || sub.answered != hadAnswered) {
		stream.proxy.startingUntil = now.Add(warmUp)
	}
	if !stream.delta {
		// The server has just thrown away any response that it had queued.
		clear(sub.queued)
	}
	sub.watching = true
	stream.expectReplaced(now)
	t.touch(stream.proxy)
	if stream.delta {
		return Repeat{Names: slices.Collect(maps.Keys(sub.resend))}
	}
	if sub.isEmpty() || len(sub.resend) == 0 && !sub.misleads(request.Version, stream.node) {
		return Repeat{}
	}
	for name, present := range stream.node.snapshot[sub.typeURL] {
		if stream.node.served && !present.isAbsent() && !sub.covers(name) {
			return Repeat{All: true, LeavesSomeOut: true}
		}
	}
	return Repeat{All: true}
}

// Unsubscribe notes the names that a state-of-the-world request leaves out. The server ignores a request with a
// stale nonce, and Envoy makes no other after it has dropped its last name.
func (t *Tracker) Unsubscribe(stream *Stream, typeURL string, kept []string) {
	sub := stream.subscriptions[typeURL]
	if sub == nil || sub.wildcard || slices.Contains(kept, everything) {
		return
	}
	still := make(names, len(kept))
	for _, name := range kept {
		if sub.covers(name) {
			still[name] = struct{}{}
		}
	}
	if len(still) < len(sub.names) {
		sub.subscribe(false, still)
		t.touch(stream.proxy)
	}
}

// inherit notes what a proxy may have from an earlier stream. What it declares earns no credit, since Envoy
// does not declare the parts of refused responses that it runs.
func (s *subscription) inherit(request Request, n *node) {
	for name := range request.Declared {
		if !s.covers(name) {
			continue
		}
		s.resend[name] = struct{}{}
		if s.wildcard && n.snapshot[s.typeURL][name] == nil {
			s.unsure[name] = stranger
		}
	}
	if s.wildcard && s.listsAll() && request.Version != "" {
		// No resource has this name, so the first response removes it.
		s.unsure[""] = stranger
	}
	owners := map[string][]Generation{}
	for old := range n.dropped {
		if old.typeURL == s.typeURL && s.covers(old.name) {
			owners[old.name] = append(owners[old.name], old.owner)
		}
	}
	for name, all := range owners {
		s.inheritRemains(name, all)
	}
}

// inheritRemains notes that an earlier stream may have left the proxy with these objects' parts in a resource.
func (s *subscription) inheritRemains(name string, owners []Generation) {
	s.unsure.add(name, remainsOf(owners...))
	s.resend[name] = struct{}{}
}

// misleads is whether the cache could stay silent because of a version that the proxy may not be running.
func (s *subscription) misleads(declared string, n *node) bool {
	if s.hasSent {
		return s.wasRefused && declared != s.sentVersion
	}
	return declared != "" && (s.wildcard || !n.served)
}

// Respond notes a response that is about to be sent.
func (t *Tracker) Respond(stream *Stream, response Response, now time.Time) {
	sub := stream.subscriptions[response.typeURL]
	if sub == nil {
		return
	}
	sent := sub.send(response, stream.node.snapshot[response.typeURL])
	for name, content := range sent.items {
		if _, waits := sub.awaited[name]; waits && !content.isAbsent() {
			// From here on, the answer to this response decides.
			delete(sub.awaited, name)
			sub.unsure.add(name, absent)
		}
	}
	if sub.typeURL == resource.ClusterType && sub.wildcard && sub.answered {
		stream.awaitEndpoints(sub, sent.items, now)
	}
	t.touch(stream.proxy)
}

// Envoy keeps a changed cluster out of use until its endpoints are sent again, or until it tires of waiting
// and takes those that it has.
func (s *Stream) awaitEndpoints(clusters *subscription, sent items, now time.Time) {
	endpoints := s.subscriptions[resource.EndpointType]
	if endpoints == nil {
		return
	}
	for name, cluster := range sent {
		if cluster.matches(clusters.held.get(name)) || cluster.matches(clusters.unsure.get(name)) {
			continue
		}
		for _, needed := range cluster.references {
			if needed.typeURL == resource.EndpointType && endpoints.held[needed.name] != nil {
				endpoints.awaited[needed.name], endpoints.resend[needed.name] = struct{}{}, struct{}{}
				s.proxy.expectingUntil = now.Add(warmUp)
			}
		}
	}
}
