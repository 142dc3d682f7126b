package track

import (
	"iter"
	"maps"

	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
)

type names = map[string]struct{}

// A subscription is all that is known of one type on one stream. Under any name, the proxy may hold what is
// in held, unsure, inFlight or queued.
type subscription struct {
	typeURL  string
	delta    bool
	wildcard bool
	names    names

	// held is what the proxy last ACKed.
	held items
	// unsure is what it has refused or left unanswered since. Envoy applies parts of such responses.
	unsure   items
	inFlight []sentResponse
	// queued is what the cache may have answered an open watch with, unseen so far, from a snapshot since replaced.
	queued  items
	refused map[string]refusal
	// awaited are endpoints for which a changed cluster waits, even if they are the same.
	awaited names
	// resend are names that the cache takes to be delivered and has to send again.
	resend names

	watching          bool
	hasSent, answered bool
	// sentVersion is that of the last response, and wasRefused is about the last answer.
	sentVersion string
	wasRefused  bool
}

func newSubscription(typeURL string, delta bool) *subscription {
	return &subscription{
		typeURL: typeURL, delta: delta,
		held: items{}, unsure: items{}, queued: items{}, refused: map[string]refusal{}, awaited: names{}, resend: names{},
	}
}

func (s *subscription) covers(name string) bool {
	_, listed := s.names[name]
	return listed || s.wildcard
}

func (s *subscription) isEmpty() bool { return !s.wildcard && len(s.names) == 0 }

// listsAll is whether a response removes what it leaves out.
func (s *subscription) listsAll() bool {
	return !s.delta && (cache.ResourceRequiresFullStateInSotw(s.typeURL) || s.typeURL == resource.ScopedRouteType)
}

// keepsRemoved is whether Envoy ACKs a removal and goes on using the resource until it unsubscribes.
func (s *subscription) keepsRemoved() bool {
	return s.typeURL == resource.RouteType || s.typeURL == resource.EndpointType || s.typeURL == resource.SecretType
}

func (s *subscription) layers() iter.Seq[items] {
	return func(yield func(items) bool) {
		if !yield(s.held) || !yield(s.unsure) || !yield(s.queued) {
			return
		}
		for _, f := range s.inFlight {
			if !yield(f.items) {
				return
			}
		}
	}
}

// surely is whether the proxy holds the resource, and whatever it may hold under that name is good.
func (s *subscription) surely(name string, isGood func(*item) bool) bool {
	if _, waits := s.awaited[name]; waits || s.held[name] == nil {
		return false
	}
	for layer := range s.layers() {
		if possible := layer[name]; possible != nil && (possible.mayBeAbsent() || !isGood(possible)) {
			return false
		}
	}
	return true
}

func (s *subscription) subscribe(wildcard bool, subscribed names) {
	before, wasWildcard := s.names, s.wildcard
	s.wildcard, s.names = wildcard, subscribed
	if wasWildcard && !wildcard {
		for layer := range s.layers() {
			s.forgetUncovered(maps.Keys(layer))
		}
	}
	s.forgetUncovered(maps.Keys(before))
}

func (s *subscription) forgetUncovered(candidates iter.Seq[string]) {
	for name := range candidates {
		if s.covers(name) {
			continue
		}
		for layer := range s.layers() {
			delete(layer, name)
		}
		delete(s.refused, name)
		delete(s.awaited, name)
		delete(s.resend, name)
	}
}

// adopt makes content that has come back the snapshot's item from now on, so that it follows the claims.
func (s *subscription) adopt(name string, now *item) {
	for layer := range s.layers() {
		if possible := layer[name]; possible != nil && !now.isAbsent() && possible.matches(now) {
			layer[name] = now
		}
	}
}
