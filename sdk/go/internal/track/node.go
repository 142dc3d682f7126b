package track

import (
	"maps"
	"time"
)

// A node is a key of the snapshot cache. Any number of proxies may share it.
type node struct {
	key string
	// snapshot is nil until the first is set. The last one stays the target of proxies that outlive it.
	snapshot Snapshot
	// served is whether the cache has that snapshot.
	served  bool
	streams map[*Stream]struct{}
	// replaced has what the last snapshot changed, while the cache may still be serving the one before.
	replaced map[key]*item
	// dropped has what objects have lately stopped producing, and until when a proxy that connects may hold it.
	dropped map[remnant]time.Time
	// layouts has the history of each object in the snapshot, by UID, oldest first.
	layouts map[string][]layout
	// ackStates has those of its proxies by their signature, since most proxies are in the same few states.
	ackStates map[signature]AckState
}

type remnant struct {
	key
	owner Generation
}

func (t *Tracker) node(name string) *node {
	if t.nodes[name] == nil {
		t.nodes[name] = &node{key: name, streams: map[*Stream]struct{}{}, dropped: map[remnant]time.Time{}, layouts: map[string][]layout{}, ackStates: map[signature]AckState{}}
	}
	return t.nodes[name]
}

// Snapshot returns the node's last snapshot, to be passed to Read.
func (t *Tracker) Snapshot(nodeKey string) Snapshot {
	if n := t.nodes[nodeKey]; n != nil {
		return n.snapshot
	}
	return nil
}

// SetSnapshot takes a snapshot that the cache is about to get. Served has to follow.
func (t *Tracker) SetSnapshot(nodeKey string, snapshot Snapshot, now time.Time) {
	n := t.node(nodeKey)
	t.serial++
	previous, wasServed := n.snapshot, n.served
	changed := snapshot.follow(previous, t.serial)
	n.snapshot, n.served, n.replaced = snapshot, true, map[key]*item{}
	n.noteLayouts()
	for _, k := range changed {
		before, after := previous[k.typeURL].get(k.name), snapshot[k.typeURL].get(k.name)
		var left []Generation
		for _, c := range before.claims {
			if _, stays := after.claimOf(c.UID); !stays && !before.isAbsent() {
				n.dropped[remnant{k, c.Generation}] = now.Add(memory)
				left = append(left, c.Generation)
			}
		}
		if wasServed {
			n.replaced[k] = before
		}
		for stream := range n.streams {
			if sub := stream.subscriptions[k.typeURL]; sub != nil {
				sub.adopt(k.name, after)
				if len(left) > 0 && !sub.hasSent && sub.covers(k.name) {
					sub.inheritRemains(k.name, left)
				}
			}
		}
	}
	for stream := range n.streams {
		stream.expectReplaced(now)
	}
	t.touchAll(n)
}

// Served notes that the cache has the snapshot.
func (t *Tracker) Served(nodeKey string) {
	if n := t.nodes[nodeKey]; n != nil {
		n.replaced = nil
	}
}

// expectReplaced allows for open watches having been answered from the snapshot before. If they have not, a
// response nearly always follows and settles it. Else time does.
func (s *Stream) expectReplaced(now time.Time) {
	for k, before := range s.node.replaced {
		sub := s.subscriptions[k.typeURL]
		if sub == nil || !sub.watching || !sub.covers(k.name) || before.matches(sub.held.get(k.name)) {
			continue
		}
		if !before.isAbsent() || sub.delta || sub.listsAll() {
			sub.queued.add(k.name, before)
			s.proxy.expectingUntil = now.Add(warmUp)
		}
	}
}

func (t *Tracker) touchAll(n *node) {
	clear(n.ackStates)
	for stream := range n.streams {
		t.touch(stream.proxy)
	}
}

// ClearSnapshot notes that the cache drops the node's snapshot, and with it the node's watches.
func (t *Tracker) ClearSnapshot(nodeKey string) {
	if n := t.nodes[nodeKey]; n != nil {
		n.served = false
	}
}

func (t *Tracker) expireNodes(now time.Time) {
	for _, n := range t.nodes {
		remembered := len(n.dropped)
		maps.DeleteFunc(n.dropped, func(_ remnant, until time.Time) bool { return now.After(until) })
		if len(n.dropped) < remembered {
			t.touchAll(n)
		}
		if !n.served && len(n.streams) == 0 {
			delete(t.nodes, n.key)
		}
	}
}
