package track

import (
	"slices"
	"time"
)

// Open notes a stream whose first request has come. typeURL is empty for ADS.
func (t *Tracker) Open(proxyID, nodeKey, typeURL string, delta bool, now time.Time) *Stream {
	p := t.proxies[proxyID]
	if p == nil {
		_, awaitsFarewell := t.touched[proxyID]
		p = &proxy{id: proxyID, taken: awaitsFarewell}
		t.proxies[proxyID] = p
	}
	stream := &Stream{proxy: p, node: t.node(nodeKey), typeURL: typeURL, delta: delta, subscriptions: map[string]*subscription{}}
	if stream.isAggregated() || len(p.streams) == 0 {
		t.serial++
		p.visit, p.startingUntil = t.serial, now.Add(warmUp)
	}
	p.replaceClosed(typeURL)
	p.streams = append(p.streams, stream)
	stream.node.streams[stream] = struct{}{}
	t.touch(p)
	return stream
}

// Close notes the end of a stream. It keeps its place even while others are open, which may be another proxy's.
func (t *Tracker) Close(stream *Stream, now time.Time) {
	p := stream.proxy
	// A proxy also ends a stream of endpoints or routes when it stops using them.
	keepsPlace := stream.isOnePerProxy() || len(p.streams) == 1 || p.isShared()
	p.streams = slices.DeleteFunc(p.streams, func(s *Stream) bool { return s == stream })
	for _, sub := range stream.subscriptions {
		sub.watching = false
	}
	if isRoot(stream.typeURL) {
		// It will ask again on a new stream.
		p.startingUntil = now.Add(warmUp)
	}
	if keepsPlace {
		p.closed, stream.lingersUntil = append(p.closed, stream), now.Add(linger)
	} else {
		delete(stream.node.streams, stream)
	}
	t.touch(p)
}

func (s *Stream) isOnePerProxy() bool { return s.isAggregated() || isRoot(s.typeURL) }

// HasTwin is whether another open stream has the same node id and does the same job.
func (s *Stream) HasTwin() bool { return s.hasTwinIn(s.proxy.streams) }

func (s *Stream) hasTwinIn(streams []*Stream) bool {
	return s.isOnePerProxy() && slices.ContainsFunc(streams, func(other *Stream) bool { return other != s && other.typeURL == s.typeURL })
}

// isShared is whether more than one process seems to have this id.
func (p *proxy) isShared() bool {
	all := slices.Concat(p.streams, p.closed)
	return slices.ContainsFunc(all, func(s *Stream) bool { return s.hasTwinIn(all) })
}

// replaceClosed counts a new stream against the closed ones of its kind. Nothing says which of them it follows,
// so all stay until as many have opened.
func (p *proxy) replaceClosed(typeURL string) {
	isMissed := func(s *Stream) bool { return s.typeURL == typeURL && !s.replaced }
	if at := slices.IndexFunc(p.closed, isMissed); at >= 0 {
		p.closed[at].replaced = true
	}
	if !slices.ContainsFunc(p.closed, isMissed) {
		p.dropClosed(func(s *Stream) bool { return s.typeURL == typeURL })
	}
}

// dropClosed returns whether it dropped any.
func (p *proxy) dropClosed(isOver func(*Stream) bool) bool {
	before := len(p.closed)
	p.closed = slices.DeleteFunc(p.closed, func(s *Stream) bool {
		if !isOver(s) {
			return false
		}
		delete(s.node.streams, s)
		return true
	})
	return len(p.closed) < before
}
