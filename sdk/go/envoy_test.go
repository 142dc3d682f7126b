package rollcall

import (
	"maps"
	"slices"

	cluster "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
)

// Variants of a cluster that an envoy refuses.
const (
	// refusedByName leaves the rest of the response applied.
	refusedByName = 8
	// refusedWhole names nothing, and nothing is applied.
	refusedWhole = 9
)

// An envoy behaves as Envoy was measured to, and shares no logic with the tracker.
type envoy struct {
	node *core.Node
	// running is what it really holds, by type and name.
	running map[string]map[string]types.Resource
	// hasRun has the type and name of all that it ever held.
	hasRun map[[2]string]bool
	// stream is nil while it is disconnected.
	stream   *client
	declared map[string]declaration
	outbox   []any
}

func newEnvoy(id, node string) *envoy {
	return &envoy{
		node:     &core.Node{Id: id, Cluster: node},
		running:  map[string]map[string]types.Resource{cds: {}, eds: {}, lds: {}, rds: {}},
		hasRun:   map[[2]string]bool{},
		declared: map[string]declaration{},
	}
}

func (e *envoy) connect(w *world, room int) {
	e.stream = dial(w.Context(), w.server, e.node, w.delta, "", room)
	e.stream.declared = e.declared
	e.ask(cds, nil)
	e.resubscribe(false)
	if len(e.running[lds]) > 0 {
		e.ask(lds, nil)
	}
}

func (e *envoy) disconnect() {
	e.stream.hangUp()
	e.stream, e.outbox = nil, nil
}

func (e *envoy) ask(typeURL string, names []string) {
	e.outbox = append(e.outbox, e.stream.request(typeURL, names, "", nil))
}

// speak sends one request, if it has any.
func (e *envoy) speak() bool {
	if len(e.outbox) == 0 {
		return false
	}
	e.stream.post(e.outbox[0])
	e.outbox = e.outbox[1:]
	return true
}

// listen handles one response, if there is any.
func (e *envoy) listen() bool {
	if e.stream == nil {
		return false
	}
	select {
	case m := <-e.stream.inbox:
		if (m.typeURL == eds || m.typeURL == rds) && !e.stream.delta && len(e.stream.names[m.typeURL]) == 0 {
			// With nothing left to watch, it takes the nonce and does not answer.
			e.stream.nonces[m.typeURL] = m.nonce
			return true
		}
		rejection, rewarms := e.apply(m)
		e.resubscribe(rewarms)
		e.outbox = append(e.outbox, e.stream.answer(m, rejection))
		if _, hasAsked := e.stream.names[lds]; !hasAsked {
			e.ask(lds, nil)
		}
		return true
	default:
		return false
	}
}

func (e *envoy) apply(m message) (rejection *status.Status, rewarms bool) {
	variant := func(name string) int64 {
		c, _ := m.resources[name].(*cluster.Cluster)
		return c.GetConnectTimeout().GetSeconds()
	}
	names, running := slices.Sorted(maps.Keys(m.resources)), e.running[m.typeURL]
	if slices.ContainsFunc(names, func(name string) bool { return variant(name) == refusedWhole }) {
		return status.New(codes.Internal, "Proto constraint validation failed"), false
	}
	isRoot := m.typeURL == cds || m.typeURL == lds
	maps.DeleteFunc(running, func(name string, _ types.Resource) bool {
		return isRoot && (slices.Contains(m.removed, name) || !e.stream.delta && m.resources[name] == nil)
	})
	for _, name := range names {
		switch {
		case variant(name) == refusedByName:
			rejection = status.New(codes.Internal, "Error adding/updating cluster(s) "+name+": not valid")
		case isRoot || slices.Contains(e.stream.names[m.typeURL], name):
			rewarms = rewarms || m.typeURL == cds && !proto.Equal(running[name], m.resources[name])
			running[name], e.hasRun[[2]string{m.typeURL, name}] = m.resources[name], true
		}
	}
	return rejection, rewarms
}

// A listener's route table, like a cluster's endpoints, has its name.
func (e *envoy) resubscribe(rewarms bool) {
	for _, pair := range [][2]string{{cds, eds}, {lds, rds}} {
		names := slices.DeleteFunc(slices.Sorted(maps.Keys(e.running[pair[0]])), func(name string) bool {
			c, isCluster := e.running[pair[0]][name].(*cluster.Cluster)
			return isCluster && c.GetEdsClusterConfig() == nil
		})
		maps.DeleteFunc(e.running[pair[1]], func(name string, _ types.Resource) bool { return !slices.Contains(names, name) })
		asksAgain := rewarms && pair[1] == eds && !e.stream.delta && len(names) > 0
		if asksAgain || !slices.Equal(names, e.stream.names[pair[1]]) {
			e.ask(pair[1], names)
		}
	}
}
