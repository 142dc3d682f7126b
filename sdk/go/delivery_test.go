package rollcall

import (
	"testing"
	"testing/synctest"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
)

func TestAnObjectIsHeldOnlyOnceEveryTypeIsAcked(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, edsCluster("c", 1), endpoints("c", 1), httpListener("l", "r"), routeTable("r", "c")))
		p := w.connect()
		for _, step := range [][]string{{cds}, {eds, "c"}, {lds}, {rds, "r"}} {
			p.ask(step[0], step[1:]...)
			w.expect("x", "1 pending")
			p.ack(p.next(step[0]))
		}
		w.expect("x", "1 held")

		w.publish(object("x", 2, edsCluster("c", 1), endpoints("c", 2), httpListener("l", "r"), routeTable("r", "c")))
		w.expect("x", "2 pending")
		p.ack(p.next(eds))
		w.expect("x", "2 held")
	})
}

func TestAnEditThatYieldsIdenticalXdsIsHeldAtOnce(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, staticCluster("c", 1)))
		w.connect().take(cds)
		w.publish(object("x", 2, staticCluster("c", 1)))
		w.expect("x", "2 held")
	})
}

func TestAResourceWaitsForWhatItRefersToWhoeverOwnsThat(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		objects := []Object{object("x", 1, edsCluster("c", 1)), object("gateway", 1, httpListener("l", "r"))}
		w.set("web", snapshotOf(objects, endpoints("c", 1), routeTable("r")), objects...)
		p := w.connect()
		p.take(cds)
		p.take(lds)
		w.expect("x", "1 pending", "gateway", "1 pending")
		p.take(eds, "c")
		p.ask(rds, "r")
		p.nack(p.next(rds), "bad table")
		w.expect("x", "1 held", "gateway", "1 rejected: bad table")

		// Endpoints that nobody lists may churn without reopening the rollout.
		w.set("web", snapshotOf(objects, endpoints("c", 2), routeTable("r")), objects...)
		w.expect("x", "1 held")
	})
}

func TestAChangedClusterWaitsForItsEndpointsEvenIfTheyAreTheSame(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, edsCluster("c", 1), endpoints("c", 1)))
		p := w.connect()
		p.take(cds)
		p.take(eds, "c")
		w.publish(object("x", 2, edsCluster("c", 2), endpoints("c", 1)))
		p.ack(p.next(cds))
		w.expect("x", "2 pending")
		if w.delta {
			// Here Envoy does not ask again, and falls back on the endpoints that it has.
			w.pass(25 * time.Second)
		} else {
			p.ask(eds, "c")
			w.expect("x", "2 pending")
			p.ack(p.next(eds))
		}
		w.expect("x", "2 held")
	})
}

func TestAnAckCreditsOnlyWhatItsResponseHeld(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 5, staticCluster("c", 5)))
		p := w.connect()
		p.ask(cds)
		old := p.next(cds)
		w.publish(object("x", 6, staticCluster("c", 6)))
		w.publish(object("x", 7, staticCluster("c", 7)))
		p.ack(old)
		p.ack(old)
		p.ack(message{typeURL: cds, nonce: "99"})
		w.expect("x", "7 pending")
		p.ack(p.next(cds))
		w.expect("x", "7 held")
	})
}

func TestEveryStreamOfAProxyHasToAckForItself(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, staticCluster("c", 1)))
		first, second := w.connect(), w.connect()
		first.ask(cds)
		// Both streams number their nonces alike.
		second.take(cds)
		w.expect("x", "1 pending")
		first.ack(first.next(cds))
		w.expect("x", "1 held")
	})
}

func TestStreamsOfSingleTypesMakeOneProxy(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, edsCluster("a", 1), endpoints("a", 1), edsCluster("b", 1), endpoints("b", 1)))
		w.connectFor(cds).take(cds)
		if w.withholds() {
			w.connectFor(eds).ask(eds, "a")
			w.expect("x", "1 pending")
			return
		}
		w.connectFor(eds).take(eds, "a")
		w.expect("x", "1 pending")
		w.connectFor(eds).take(eds, "b")
		w.expect("x", "1 held")
	})
}

func TestOnlySubscribedOrReferencedNamesCount(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(
			object("mine", 1, httpListener("l", "r"), routeTable("r", "c")), object("backend", 1, staticCluster("c", 1)),
			object("other", 1, httpListener("m", "s"), routeTable("s", "d"), staticCluster("d", 1)),
		)
		p := w.connect()
		if w.withholds() {
			p.ask(lds, "l")
			w.expect("mine", "1 pending", "other", "none")
			return
		}
		p.take(lds, "l")
		p.take(rds, "r")
		w.expect("mine", "1 held", "backend", "1 pending", "other", "none")
		p.take(cds, "c")
		w.expect("backend", "1 held", "other", "none")
	})
}

func TestAProxyThatHasAskedOnlyForClustersIsTakenToWantListenersForAWhile(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, staticCluster("c", 1)), object("gateway", 1, httpListener("l", "r"), routeTable("r")))
		p := w.connect()
		p.ask(cds)
		w.pass(time.Hour)
		w.expect("gateway", "1 pending")
		p.ack(p.next(cds))
		w.pass(16 * time.Second)
		w.expect("x", "1 held", "gateway", "1 pending")
		w.pass(10 * time.Second)
		w.expect("gateway", "none")
	})
}

func TestARemovalIsAwaited(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, staticCluster("a", 1), staticCluster("b", 1)), object("y", 1, staticCluster("c", 1)))
		p := w.connect()
		p.take(cds)
		w.publish(object("x", 2, staticCluster("a", 1)))
		w.expect("x", "2 pending", "y", "dropping")
		if !w.ledger.observed["y"].GetDeleted() {
			w.Error("the deletion is not reported")
		}
		p.ack(p.next(cds))
		w.expect("x", "2 held", "y", "none")
	})
}

func TestARouteTableIsGoneOnlyWhenTheProxyUnsubscribes(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, routeTable("r")), object("y", 1, routeTable("s")))
		p := w.connect()
		p.take(rds, "r", "s")
		w.publish(object("y", 1, routeTable("s")))
		p.ack(p.next(rds))
		w.expect("x", "dropping")
		p.ask(rds, "s")
		w.expect("x", "none", "y", "1 held")
	})
}

func TestUnsubscribingCountsEvenIfTheServerIgnoresItForItsStaleNonce(t *testing.T) {
	inProtocol(t, false, func(w *world) {
		gateway := object("gateway", 1, httpListener("l", "r"), routeTable("r"))
		w.publish(gateway, object("x", 1, edsCluster("c", 1), endpoints("c", 1)))
		p := w.connect()
		p.take(cds)
		p.take(eds, "c")
		w.publish(gateway)
		p.ack(p.next(cds))
		w.expect("x", "dropping")
		// Envoy never answers the response that is on its way, since it now watches no endpoints.
		p.ask(eds)
		w.pass(25 * time.Second)
		w.expect("x", "none", "gateway", "none")
	})
}

func TestAResponseThatTheServerHasYetToSendIsAwaitedToo(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		base := object("base", 1, staticCluster("b", 1))
		w.publish(base)
		p := &script{client: dial(w.Context(), w.server, &core.Node{Id: "p", Cluster: "web"}, w.delta, "", 0), w: w}
		receive := func() message { defer synctest.Wait(); return <-p.inbox }
		p.ask(cds)
		p.ack(receive())
		// The server is stuck on this response while an object comes and goes.
		p.ask(lds)
		w.publish(base, object("x", 1, staticCluster("c", 1)))
		w.publish(base)
		w.expect("x", "dropping")
		receive()
		p.ack(receive())
		w.expect("x", "dropping")
		p.ack(receive())
		w.expect("x", "none", "base", "1 held")
	})
}

func TestAnEditToASharedResourceReopensOnlyItsOwnObject(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		table := routeTable("r", "a1", "b1")
		w.publish(object("a", 1, table), object("b", 1, table))
		p := w.connect()
		p.take(rds, "r")

		table = routeTable("r", "a2", "b1")
		w.publish(object("a", 2, table), object("b", 1, table))
		w.expect("a", "2 pending", "b", "1 held")
		p.nack(p.next(rds), "duplicate domain in route r")
		w.expect("a", "2 rejected: duplicate domain in route r", "b", "1 held")

		w.publish(object("b", 1, routeTable("r", "b1")))
		w.expect("a", "dropping", "b", "1 held")
		for p.has(rds) {
			p.ack(p.next(rds))
		}
		w.expect("a", "none", "b", "1 held")

		// No edit accounts for this change.
		w.publish(object("b", 1, routeTable("r", "b2")))
		w.expect("b", "1 pending")
	})
}

func TestAResourceThatTheSnapshotLacksIsNeverHeld(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.set("web", snapshotOf(nil, staticCluster("a", 1)), object("x", 1, staticCluster("a", 1), staticCluster("b", 1)))
		w.connect().take(cds)
		w.expect("x", "1 pending")
	})
}

func TestAResourceWithATimeToLiveIsRecognised(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		c, ttl := staticCluster("c", 1), time.Minute
		w.set("web", must(cache.NewSnapshotWithTTLs("1", map[string][]types.ResourceWithTTL{cds: {{Resource: c, TTL: &ttl}}})), object("x", 1, c))
		w.connect().take(cds)
		w.expect("x", "1 held")
	})
}
