package track

import (
	"iter"
	"slices"

	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
)

// A view is the streams that together configure one process: at most one of ADS, and those of single types.
type view struct {
	node          *node
	subscriptions map[string][]*subscription
	// byName is whether it fetches only the clusters that its routes name, as gRPC does.
	byName bool
	// starting is whether it may yet ask for clusters or listeners.
	starting    bool
	hasAnswered bool
	warmed      map[*item]outcome
	// oldest has, by UID, the oldest generation of which it may hold something outdated. It is 0 if that is unknown.
	oldest map[string]int64
	// unaccounted is whether it may hold something of an unknown owner.
	unaccounted bool
}

func (p *proxy) views() iter.Seq[*view] {
	aggregated, single := map[*node][]*Stream{}, map[*node][]*Stream{}
	for _, s := range slices.Concat(p.streams, p.closed) {
		if s.isAggregated() {
			aggregated[s.node] = append(aggregated[s.node], s)
		} else {
			single[s.node] = append(single[s.node], s)
		}
	}
	return func(yield func(*view) bool) {
		for n, all := range aggregated {
			for _, s := range all {
				if !yield(p.view(n, append(slices.Clip(single[n]), s))) {
					return
				}
			}
		}
		for n, all := range single {
			if aggregated[n] == nil && !yield(p.view(n, all)) {
				return
			}
		}
	}
}

func (p *proxy) view(n *node, streams []*Stream) *view {
	v := &view{node: n, subscriptions: map[string][]*subscription{}, warmed: map[*item]outcome{}, oldest: map[string]int64{}}
	for _, s := range streams {
		for typeURL, sub := range s.subscriptions {
			v.subscriptions[typeURL] = append(v.subscriptions[typeURL], sub)
			v.hasAnswered = v.hasAnswered || sub.answered
			v.byName = v.byName || isRoot(typeURL) && !sub.wildcard
		}
	}
	v.starting = !p.startingUntil.IsZero() && !v.byName
	return v
}

func isRoot(typeURL string) bool {
	return typeURL == resource.ClusterType || typeURL == resource.ListenerType
}

func (v *view) presumes(typeURL string) bool {
	return v.starting && isRoot(typeURL) && v.subscriptions[typeURL] == nil
}

// wanted returns what the proxy has subscribed to, and what that will make it subscribe to.
func (v *view) wanted() map[key]*item {
	size := 0
	for typeURL := range v.subscriptions {
		size += len(v.node.snapshot[typeURL])
	}
	wanted := make(map[key]*item, size)
	var reach func(key)
	reach = func(k key) {
		present := v.node.snapshot[k.typeURL][k.name]
		if present == nil || wanted[k] != nil {
			return
		}
		wanted[k] = present
		for _, r := range present.references {
			if r.warms() || v.byName {
				for next := range v.expand(r.key) {
					reach(next)
				}
			}
		}
	}
	for typeURL := range v.node.snapshot {
		all := v.presumes(typeURL)
		for _, sub := range v.subscriptions[typeURL] {
			all = all || sub.wildcard
			for name := range sub.names {
				reach(key{typeURL, name})
			}
		}
		if all {
			for k := range v.expand(key{typeURL, everything}) {
				reach(k)
			}
		}
	}
	return wanted
}

func (v *view) expand(k key) iter.Seq[key] {
	return func(yield func(key) bool) {
		if k.name != everything {
			yield(k)
			return
		}
		for name := range v.node.snapshot[k.typeURL] {
			if !yield(key{k.typeURL, name}) {
				return
			}
		}
	}
}
