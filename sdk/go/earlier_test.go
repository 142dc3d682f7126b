package rollcall

import "testing"

// expectAcked checks the generation of x that the proxy "p" is reported to hold, which is 0 for none.
func (w *world) expectAcked(want int64) {
	w.Helper()
	if w.report(); w.ledger.proxies["p"].acked["x"] != want {
		w.Fatalf("generation %d is reported as held, want %d", w.ledger.proxies["p"].acked["x"], want)
	}
}

func TestAProxyThatIsAlwaysOneEditBehindIsReportedAtEachGeneration(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 1, 1)...)
		for generation := 2; generation < 100; generation++ {
			w.publish(clusters(generation+1, 1, 1)...)
			w.expectAcked(int64(generation - 1))
			p.ack(p.next(cds))
			w.expectAcked(int64(generation))
		}
	})
}

func TestEditsThatAddResourcesDoNotHideAnEarlierGeneration(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		a, b, c := staticCluster("a", 1), staticCluster("b", 1), staticCluster("c", 1)
		w.publish(object("x", 1, a))
		p := w.connect()
		p.take(cds)
		w.publish(object("x", 2, a, b))
		w.publish(object("x", 3, a, b, c))
		w.expectAcked(1)
		p.ack(p.next(cds))
		w.expectAcked(2)
	})
}

func TestAGenerationIsNotHeldWithoutAResourceThatALaterOneDrops(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, staticCluster("a", 1)))
		p := w.connect()
		p.take(cds)
		p.take(lds)
		w.publish(object("x", 2, staticCluster("a", 1), httpListener("l", "r"), routeTable("r")))
		w.publish(object("x", 3, staticCluster("a", 3)))
		w.expectAcked(1)
	})
}

func TestAnEarlierGenerationIsNotHeldWhileItWarmsOrSomethingOlderIsLeft(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		w.publish(object("x", 1, edsCluster("c", 1), endpoints("c", 1), routeTable("r")))
		p := w.connect()
		p.take(cds)
		p.take(rds, "r")
		w.publish(object("x", 2, edsCluster("c", 1), endpoints("c", 1)))
		w.publish(object("x", 3, edsCluster("c", 1), endpoints("c", 1), httpListener("l", "s")))
		w.expectAcked(0)
		p.take(eds, "c")
		if w.report(); w.ledger.proxies["p"].acked["x"] > 1 {
			w.Fatal("the route table of generation 1 is overlooked")
		}
		p.ack(p.next(rds))
		p.ask(rds, "s")
		w.expectAcked(2)
	})
}

func TestNoEarlierGenerationIsReportedBesideARejection(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 1, 1)...)
		p.nack(p.next(cds), blamesX)
		w.expectAcked(0)
	})
}
