package rollcall

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	cluster "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	route "github.com/envoyproxy/go-control-plane/envoy/config/route/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/config"
	"github.com/envoyproxy/go-control-plane/pkg/server/sotw/v3"
	"google.golang.org/protobuf/proto"
)

var seeds = flag.Uint64("seeds", 120, "how many runs the model test makes")

var nodes = []string{"east", "west"}

// A spec is one generation of an object. The names of its resources, and of its virtual host in the shared
// route table, begin with its UID.
type spec struct {
	Object
	nodes []string
	host  string
}

type model struct {
	*world
	random *rand.Rand
	envoys []*envoy
	specs  map[string]*spec
	// history has every generation of each object.
	history map[string][]*spec
	created int
	// lagging counts the checks that found an earlier generation reported.
	lagging int
	// counted is the version of all types, or 0 if each is versioned by its content.
	counted int
	// steps are what is left of publishing the last edit.
	steps []func()
}

func (m *model) edit(uid string, mayBeBad bool) {
	pick := m.random.IntN
	next := &spec{Object: Object{UID: uid, Generation: 1}, nodes: nodes[pick(2):][:1]}
	if before := m.specs[uid]; before != nil {
		next.Generation = before.Generation + 1
	}
	if pick(3) > 0 {
		next.nodes = nodes
	}
	name, variant := fmt.Sprint(uid, "/", pick(5)/4), 1+pick(2)
	if mayBeBad && pick(6) == 0 {
		variant = refusedByName + pick(2)
	}
	switch pick(5) {
	case 0:
	case 1:
		next.Resources = []types.Resource{staticCluster(name, variant)}
	default:
		next.Resources = []types.Resource{edsCluster(name, variant), endpoints(name, pick(2))}
	}
	if pick(4) == 0 {
		next.Resources = append(next.Resources, httpListener(name, name), routeTable(name, fmt.Sprint(pick(2))))
	}
	if pick(2) == 0 {
		next.host = fmt.Sprint(uid, "/", pick(2))
	}
	m.specs[uid], m.history[uid] = next, append(m.history[uid], next)
}

// plan sets one node's snapshot at a time, and then observes.
func (m *model) plan() {
	var all []Object
	for _, uid := range slices.Sorted(maps.Keys(m.specs)) {
		all = append(all, m.specs[uid].Object)
	}
	for _, node := range nodes {
		var objects []Object
		shared := routeTable("shared")
		for _, o := range all {
			if s := m.specs[o.UID]; slices.Contains(s.nodes, node) {
				if s.host != "" {
					shared.VirtualHosts = append(shared.VirtualHosts, &route.VirtualHost{Name: s.host})
					o.Resources = append(slices.Clip(o.Resources), shared)
				}
				objects = append(objects, o)
			}
		}
		snapshot := snapshotOf(objects, httpListener("shared", "shared"), shared)
		if m.counted > 0 {
			m.counted++
			for i := range snapshot.Resources {
				snapshot.Resources[i].Version = fmt.Sprint(m.counted)
			}
		}
		m.steps = append(m.steps, func() { m.set(node, snapshot, objects...) })
	}
	m.steps = append(m.steps, func() { m.reporter.Observe(all...) })
}

func (m *model) publishStep() {
	if len(m.steps) == 0 {
		uids := slices.Sorted(maps.Keys(m.specs))
		switch pick := m.random.IntN(10); {
		case len(uids) < 2 || pick == 0:
			m.created++
			m.edit(fmt.Sprint("o", m.created), true)
		case pick == 1:
			delete(m.specs, uids[m.random.IntN(len(uids))])
		default:
			m.edit(uids[m.random.IntN(len(uids))], true)
		}
		m.plan()
	}
	m.steps[0]()
	m.steps = m.steps[1:]
}

// fault says how what an envoy runs differs from an object's present generation, or from its deletion.
func (m *model) fault(e *envoy, uid string) string {
	s := m.specs[uid]
	if s == nil || !slices.Contains(s.nodes, e.node.GetCluster()) {
		s = &spec{}
	}
	for _, r := range s.Resources {
		if !proto.Equal(r, e.running[typeOf(r)][cache.GetResourceName(r)]) {
			return fmt.Sprintf("lacks %T %v", r, r)
		}
	}
	for _, all := range e.running {
		for name, r := range all {
			if strings.HasPrefix(name, uid+"/") && !slices.ContainsFunc(s.Resources, func(own types.Resource) bool { return proto.Equal(own, r) }) {
				return fmt.Sprintf("still has %T %v", r, r)
			}
		}
	}
	if host := e.hostOf(uid); host != s.host {
		return fmt.Sprintf("has the host %q and not %q", host, s.host)
	}
	return ""
}

func (e *envoy) hostOf(uid string) string {
	shared, _ := e.running[rds]["shared"].(*route.RouteConfiguration)
	for _, h := range shared.GetVirtualHosts() {
		if strings.HasPrefix(h.GetName(), uid+"/") {
			return h.GetName()
		}
	}
	return ""
}

// faultSince says what an envoy lacks of a generation, or runs that is neither of that one nor of a later one.
func (m *model) faultSince(e *envoy, uid string, generation int64) string {
	since := m.history[uid][generation-1:]
	for _, r := range since[0].Resources {
		typeURL, name := typeOf(r), cache.GetResourceName(r)
		dropsIt := func(s *spec) bool {
			return !slices.ContainsFunc(s.Resources, func(own types.Resource) bool { return typeOf(own) == typeURL && cache.GetResourceName(own) == name })
		}
		hasMovedOn := e.hasRun[[2]string{typeURL, name}] && slices.ContainsFunc(since, dropsIt)
		if e.running[typeURL][name] == nil && !hasMovedOn {
			return fmt.Sprintf("lacks %T %v", r, r)
		}
	}
	for _, all := range e.running {
		for name, r := range all {
			hasIt := func(s *spec) bool {
				return slices.ContainsFunc(s.Resources, func(own types.Resource) bool { return proto.Equal(own, r) })
			}
			if strings.HasPrefix(name, uid+"/") && !slices.ContainsFunc(since, hasIt) {
				return fmt.Sprintf("still has %T %v", r, r)
			}
		}
	}
	host := e.hostOf(uid)
	if host == "" && since[0].host != "" || !slices.ContainsFunc(since, func(s *spec) bool { return s.host == host }) {
		return fmt.Sprintf("has the host %q", host)
	}
	return ""
}

// checkEarlier checks each earlier generation in the report that has just been made.
func (m *model) checkEarlier(step int) {
	for _, e := range m.envoys {
		at := m.ledger.proxies[e.node.GetId()]
		for uid, acked := range at.acked {
			if acked >= at.target[uid] {
				continue
			}
			m.lagging++
			if fault := m.faultSince(e, uid, acked); fault != "" {
				m.Fatalf("step %d: generation %d of %s is reported on %s, which %s", step, acked, uid, e.node.GetId(), fault)
			}
		}
	}
}

// isDone is whether rollcall would see no reason to wait for this envoy on the object as it is now.
func (m *model) isDone(e *envoy, uid string) bool {
	observed, ackState := m.ledger.observed[uid], m.ledger.ackState(e.node.GetId(), uid)
	if _, isListed := m.ledger.proxies[e.node.GetId()]; !isListed {
		return false
	}
	if m.specs[uid] == nil {
		return observed.GetDeleted() && ackState == "none"
	}
	generation := m.specs[uid].Generation
	return observed.GetObject().GetGeneration() == generation && (ackState == "none" || ackState == fmt.Sprint(generation, " held"))
}

func (m *model) check(step int, mustBeDone bool) {
	for _, e := range m.envoys {
		for n := range m.created {
			uid := fmt.Sprint("o", n+1)
			done, ackState := m.isDone(e, uid), m.ledger.ackState(e.node.GetId(), uid)
			if done && m.fault(e, uid) != "" || mustBeDone && !done {
				m.Fatalf("step %d: %s is %q on %s, which %s", step, uid, ackState, e.node.GetId(), cmp.Or(m.fault(e, uid), "has it"))
			}
		}
	}
}

func (m *model) run() {
	const steps = 400
	for step := range steps {
		e := m.envoys[m.random.IntN(len(m.envoys))]
		switch pick := m.random.IntN(100); {
		case pick < 12:
			m.publishStep()
		case pick < 25:
			m.report()
			m.checkEarlier(step)
		case e.stream == nil:
			// Without room, the server's responses queue up.
			e.connect(m.world, 100*m.random.IntN(2))
		case pick < 27:
			e.disconnect()
		case pick < 65:
			e.speak()
		default:
			e.listen()
		}
		synctest.Wait()
		m.check(step, false)
	}

	for len(m.steps) > 0 {
		m.publishStep()
	}
	for _, uid := range slices.Sorted(maps.Keys(m.specs)) {
		if m.specs[uid].isBad() {
			m.edit(uid, false)
		}
	}
	for m.plan(); len(m.steps) > 0; {
		m.publishStep()
	}
	for _, e := range m.envoys {
		if e.stream == nil {
			e.connect(m.world, 100)
		}
		m.drain(e)
		if m.withholds() {
			// The cache has forgotten any request that it did not answer, and only another one helps.
			for _, typeURL := range []string{eds, rds} {
				if names := e.stream.names[typeURL]; len(names) > 0 {
					e.ask(typeURL, names)
				}
			}
			m.drain(e)
		}
	}
	m.pass(30 * time.Second)
	m.report()
	m.check(steps, true)
}

func (m *model) drain(e *envoy) {
	for messages := 0; e.speak() || e.listen(); messages++ {
		if synctest.Wait(); messages > 1000 {
			m.Fatal("the stream never falls quiet")
		}
	}
}

func (s *spec) isBad() bool {
	return slices.ContainsFunc(s.Resources, func(r types.Resource) bool {
		c, isCluster := r.(*cluster.Cluster)
		return isCluster && c.GetConnectTimeout().GetSeconds() >= refusedByName
	})
}

func TestNothingIsReportedAsHeldBeforeItIsAndEverythingIsInTheEnd(t *testing.T) {
	lagging := 0
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var options []config.XDSOption
				if seed/2%2 == 1 {
					options = append(options, sotw.WithOrderedADS())
				}
				m := &model{
					world: newWorld(t, seed%2 == 1, seed/8%2 == 1, options...), random: rand.New(rand.NewPCG(seed, 0)), counted: int(seed / 4 % 2),
					envoys: []*envoy{newEnvoy("a", "east"), newEnvoy("b", "west")}, specs: map[string]*spec{}, history: map[string][]*spec{},
				}
				m.run()
				lagging += m.lagging
			})
		})
	}
	if lagging == 0 {
		t.Error("no earlier generation was ever reported")
	}
}
