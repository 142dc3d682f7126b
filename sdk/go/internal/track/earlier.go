package track

import (
	"maps"
	"slices"
)

// A proxy that lags by more changes than this to the names of an object's resources holds no known generation.
const maxLayouts = 32

// A layout is the resources that an object went into, from one generation to another.
type layout struct {
	first, last int64
	keys        []key
}

// noteLayouts extends each object's history by the node's snapshot.
func (n *node) noteLayouts() {
	present := make(map[string]layout, len(n.layouts))
	for typeURL, all := range n.snapshot {
		for name, it := range all {
			for _, c := range it.claims {
				present[c.UID] = layout{c.Number, c.Number, append(present[c.UID].keys, key{typeURL, name})}
			}
		}
	}
	maps.DeleteFunc(n.layouts, func(uid string, history []layout) bool {
		// The object has left this node, or is back at an earlier generation.
		return present[uid].last < history[len(history)-1].last
	})
	for uid, now := range present {
		isGone := func(k key) bool {
			_, stays := n.snapshot[k.typeURL].get(k.name).claimOf(uid)
			return !stays
		}
		history := n.layouts[uid]
		if at := len(history) - 1; at >= 0 && len(history[at].keys) == len(now.keys) && !slices.ContainsFunc(history[at].keys, isGone) {
			history[at].last = now.last
		} else {
			n.layouts[uid] = append(slices.Delete(history, 0, max(0, len(history)+1-maxLayouts)), now)
		}
	}
}

// noteOutdated takes in a claim on something that the proxy may hold and the snapshot has replaced.
func (v *view) noteOutdated(c claim) {
	if c.since == 0 {
		c.Number = 0
	}
	if oldest, known := v.oldest[c.UID]; !known || c.Number < oldest {
		v.oldest[c.UID] = c.Number
	}
}

// reached returns the newest generation of which the proxy surely holds every resource, as it was then or later,
// and nothing older. It is 0 if there is none. tally has to come first.
func (v *view) reached(target Generation) int64 {
	limit := target.Number
	if oldest, known := v.oldest[target.UID]; known {
		limit = min(limit, oldest)
	}
	for _, then := range slices.Backward(v.node.layouts[target.UID]) {
		if v.unaccounted || then.first > limit {
			continue
		}
		number := min(limit, then.last)
		isRecent := func(it *item) bool {
			c, _ := it.claimOf(target.UID)
			return c.since != 0 && number <= c.Number && c.Number <= target.Number
		}
		if !slices.ContainsFunc(then.keys, func(k key) bool { return v.holds(k, isRecent, false).behind }) {
			return number
		}
	}
	return 0
}

// earlier returns the generation before the target that all of a proxy's views have reached, or 0.
func earlier(views []*view, target Generation) int64 {
	number := target.Number
	for _, v := range views {
		number = min(number, v.reached(target))
	}
	if number == target.Number {
		return 0
	}
	return number
}
