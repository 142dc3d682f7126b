package rollcall

import (
	"slices"
	"testing"
	"time"
)

func TestANewStreamIsSentEverythingWhateverItDeclares(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, edsCluster("c", 1), endpoints("c", 1)))
		p := w.connect()
		p.take(cds)
		p.take(eds, "c")
		p.close()

		// The control plane has restarted, and the proxy is back before the first snapshot.
		w = newWorld(w.T, w.delta, w.ads)
		p.w = w
		p = p.reconnect()
		p.ask(cds)
		p.ask(eds, "c")
		w.report()
		if len(w.ledger.proxies) > 0 || w.ledger.synced {
			w.Fatal("something counts before anything is known")
		}
		w.publish(object("x", 1, edsCluster("c", 1), endpoints("c", 1)))
		p.ack(p.next(cds))
		w.expect("x", "1 pending")
		p.ack(p.next(eds))
		w.expect("x", "1 held")
	})
}

func TestWhatWasDeletedWhileAProxyWasAwayIsAwaited(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		p := settled(w)
		p.close()
		w.pass(time.Minute)
		w.publish(clusters(1, 1, 1)[:2]...)
		p = p.reconnect()
		p.ask(lds)
		w.expect("z", "dropping")
		p.ask(cds)
		w.expect("x", "1 pending", "z", "dropping")
		p.ack(p.next(cds))
		w.expect("x", "1 held", "z", "none")
	})
}

func TestWhatIsDeletedBeforeANewStreamIsAnsweredIsAwaited(t *testing.T) {
	inProtocol(t, false, func(w *world) {
		table := routeTable("r", "x")
		w.publish(object("x", 1, table))
		p := w.connect()
		p.take(rds, "r")
		p.close()
		// A cache in ADS mode does not answer while there is a table that the request does not name.
		other := object("y", 1, routeTable("s"))
		w.publish(object("x", 1, table), other)
		p.reconnect().ask(rds, "r")
		w.publish(other)
		w.expect("x", "dropping")
	})
}

func TestWhatAProxyRunsWithoutDeclaringItIsRemovedToo(t *testing.T) {
	inProtocol(t, true, func(w *world) {
		p := settled(w)
		w.publish(append(clusters(2, 1, 1), object("new", 1, staticCluster("cn", 1)))...)
		p.nack(p.next(cds), blamesX)
		p.close()
		w.publish(clusters(3, 1, 1)...)
		p = p.reconnect()
		p.ask(cds)
		w.expect("new", "dropping")
		if first := p.next(cds); !slices.Equal(first.removed, []string{"cn"}) {
			w.Errorf("removed %v", first.removed)
		}
	})
}

func TestNothingIsHeldWhileAProxyMayHaveResourcesOfUnknownOwners(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 2, routeTable("r")))
		p := w.connect()
		p.declared[cds] = declaration{"old", map[string]string{"dropped-by-x": "old"}}
		p.ask(cds)
		p.take(rds, "r")
		w.expect("x", "2 pending")
		p.ack(p.next(cds))
		w.expect("x", "2 held")
	})
}

func TestAReconnectIsReportedAsLeavingAndComingHoweverQuickItIs(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		p := settled(w)
		w.expect("x", "1 held")
		p.reconnect().ask(cds)
		w.expect("x", "1 pending")
		if !slices.Equal(w.ledger.gone, []string{"p"}) {
			w.Errorf("gone: %v", w.ledger.gone)
		}
	})
}

func TestAProxyThatHasJustLeftGetsAPlaceOnNewObjectsAndIsThenForgotten(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		departures := func(want int) {
			w.Helper()
			if w.report(); len(w.ledger.gone) != want || len(w.ledger.proxies) > 0 {
				w.Fatalf("gone: %v; listed: %v", w.ledger.gone, w.ledger.proxies)
			}
		}
		settled(w).close()
		departures(1)
		w.publish(clusters(2, 1, 1)...)
		departures(1)
		w.publish(append(clusters(2, 1, 1), object("new", 1, staticCluster("cn", 1)))...)
		departures(2)
		w.pass(15 * time.Second)
		departures(2)
		if len(w.ledger.versions) > 0 {
			w.Errorf("versions are not retired: %v", w.ledger.versions)
		}
	})
}

func TestClearingASnapshotTakesNothingFromItsProxies(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		settled(w)
		w.reporter.ClearSnapshot("web")
		w.pass(time.Minute)
		w.expect("x", "1 held")
		if _, err := w.reporter.snapshots.GetSnapshot("web"); err == nil {
			w.Error("the cache still has it")
		}
	})
}

func TestADeltaProxyThatSubscribesAgainIsSentTheResourceAgain(t *testing.T) {
	inProtocol(t, true, func(w *world) {
		w.publish(object("x", 1, routeTable("r")))
		p := w.connect()
		p.take(rds, "r")
		p.names[rds] = nil
		p.ask(rds, "r")
		w.expect("x", "1 pending")
		p.ack(p.next(rds))
		w.expect("x", "1 held")
	})
}

func TestContentThatComesBackBelongsToItsNewOwner(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("first", 1, staticCluster("c", 1)))
		p := w.connect()
		p.ask(cds)
		w.publish()
		w.publish(object("second", 1, staticCluster("c", 1)))
		p.ack(p.next(cds))
		w.expect("first", "none", "second", "1 held")
		w.publish()
		w.expect("first", "none", "second", "dropping")
	})
}
