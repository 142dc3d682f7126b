package track

import (
	"maps"
	"slices"
)

// An AckState is what a proxy has of every object that concerns it. Its lists are in order of UID, and
// other proxies share them.
type AckState struct {
	// Visit changes when the proxy connects anew.
	Visit uint64
	// Left is set once it has no stream.
	Left   bool
	Target []Generation
	// Acked has what it holds of Target, an earlier generation where it holds all of that instead, and the objects
	// outside Target that it has yet to drop.
	Acked      []Generation
	Rejections []Rejection
}

// A Rejection is a proxy's refusal of an object, in its own words.
type Rejection struct{ UID, Text string }

// An outcome's zero value is success.
type outcome struct {
	behind    bool
	rejection string
}

var pending = outcome{behind: true}

// The choice between texts is arbitrary but steady, so that it causes no writes.
func (o outcome) and(other outcome) outcome {
	return outcome{o.behind || other.behind, max(o.rejection, other.rejection)}
}

type tally struct {
	outcome
	number int64
	wanted bool
}

// AckState works out what a proxy has. It is false for one that is forgotten, or has yet to be given anything.
func (t *Tracker) AckState(id string) (AckState, bool) {
	p := t.proxies[id]
	if p == nil {
		return AckState{}, false
	}
	views := slices.Collect(p.views())
	ackState := sharedAckState(views)
	ackState.Visit, ackState.Left = p.visit, len(p.streams) == 0
	served := slices.ContainsFunc(views, func(v *view) bool { return v.node.snapshot != nil })
	return ackState, served || len(ackState.Target)+len(ackState.Acked) > 0
}

func sharedAckState(views []*view) AckState {
	if len(views) != 1 {
		return computeAckState(views)
	}
	remembered, signature := views[0].node.ackStates, views[0].signature()
	ackState, known := remembered[signature]
	if !known {
		if len(remembered) >= maxRemembered {
			clear(remembered)
		}
		ackState = computeAckState(views)
		remembered[signature] = ackState
	}
	return ackState
}

func computeAckState(views []*view) (ackState AckState) {
	tallies := map[string]tally{}
	for _, v := range views {
		v.tally(tallies)
	}
	uids := slices.AppendSeq(make([]string, 0, len(tallies)), maps.Keys(tallies))
	slices.Sort(uids)
	ackState.Target, ackState.Acked = make([]Generation, 0, len(uids)), make([]Generation, 0, len(uids))
	for _, uid := range uids {
		object := tallies[uid]
		if object.wanted {
			ackState.Target = append(ackState.Target, Generation{uid, object.number})
		}
		if !object.wanted || !object.behind {
			ackState.Acked = append(ackState.Acked, Generation{uid, object.number})
		} else if number := earlier(views, Generation{uid, object.number}); number > 0 && object.rejection == "" {
			ackState.Acked = append(ackState.Acked, Generation{uid, number})
		}
		if object.rejection != "" {
			ackState.Rejections = append(ackState.Rejections, Rejection{uid, object.rejection})
		}
	}
	return ackState
}

func (v *view) tally(tallies map[string]tally) {
	note := func(c claim, wanted bool, result outcome) {
		object, known := tallies[c.UID]
		if !known || wanted && !object.wanted || wanted == object.wanted && c.Number < object.number {
			object.number = c.Number
		}
		tallies[c.UID] = tally{object.and(result), object.number, object.wanted || wanted}
	}
	v.leftovers(func(c claim, result outcome) { note(c, false, result) })
	for k, present := range v.wanted() {
		for _, c := range present.claims {
			note(c, true, v.delivery(k, present, c).and(outcome{behind: v.unaccounted}))
		}
	}
}

// leftovers finds the objects of which the proxy may hold something that they no longer produce. It also
// fills in oldest and unaccounted.
func (v *view) leftovers(found func(claim, outcome)) {
	check := func(k key, possible *item, refused refusal) {
		present := v.node.snapshot[k.typeURL].get(k.name)
		if possible.isAbsent() || possible.matches(present) {
			return
		}
		v.unaccounted = v.unaccounted || possible.stranger
		result := pending
		if refused.item != nil && refused.item.matches(present) {
			result.rejection = refused.text
		}
		for _, c := range possible.claims {
			now, stays := present.claimOf(c.UID)
			if !stays {
				found(c, result)
			}
			if now != c {
				v.noteOutdated(c)
			}
		}
	}
	for typeURL, subs := range v.subscriptions {
		for _, sub := range subs {
			for layer := range sub.layers() {
				for name, possible := range layer {
					check(key{typeURL, name}, possible, sub.refused[name])
				}
			}
		}
	}
	for old := range v.node.dropped {
		// A proxy that reconnects asks for all that it has before it answers anything.
		if v.presumes(old.typeURL) || !v.hasAnswered && v.subscriptions[old.typeURL] == nil {
			check(old.key, remainsOf(old.owner), refusal{})
		}
	}
}

// delivery is how far one object's part in a resource has got.
func (v *view) delivery(k key, present *item, c claim) outcome {
	return v.holds(k, func(it *item) bool { return it.matches(present) || it.carries(c) }, true)
}

// holds checks each stream that subscribes to a resource, and whatever the resource waits for.
func (v *view) holds(k key, isGood func(*item) bool, takesBlame bool) (result outcome) {
	subscribed := false
	for _, sub := range v.subscriptions[k.typeURL] {
		if !sub.covers(k.name) {
			continue
		}
		subscribed = true
		if sub.surely(k.name, isGood) {
			result = result.and(v.warmth(sub.held[k.name]))
		} else if refused := sub.refused[k.name]; takesBlame && refused.item != nil && !refused.item.isAbsent() && isGood(refused.item) {
			result = result.and(outcome{true, refused.text})
		} else {
			result.behind = true
		}
	}
	return result.and(outcome{behind: !subscribed})
}

// warmth is whether the proxy has some content, anybody's, for all that a resource waits for.
func (v *view) warmth(held *item) (result outcome) {
	if known, ok := v.warmed[held]; ok || len(held.references) == 0 {
		return known
	}
	// Set first, since extensions can refer to each other.
	v.warmed[held] = outcome{}
	for _, r := range held.references {
		for k := range v.expand(r.key) {
			if present := v.node.snapshot[k.typeURL].get(k.name); r.warms() && (present != absent || r.ours) {
				// The refusal of a resource without an owner falls on those that need it.
				result = result.and(v.holds(k, func(*item) bool { return true }, len(present.claims) == 0))
			}
		}
	}
	v.warmed[held] = result
	return result
}
