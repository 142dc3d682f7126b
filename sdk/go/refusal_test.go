package rollcall

import "testing"

const blamesX = "Error adding/updating cluster(s) cx: not valid"

// clusters gives x, y and z a cluster each, whose content follows the generation.
func clusters(x, y, z int) []Object {
	return []Object{
		object("x", int64(x), staticCluster("cx", x)), object("y", int64(y), staticCluster("cy", y)), object("z", int64(z), staticCluster("cz", z)),
	}
}

func settled(w *world) *script {
	w.publish(clusters(1, 1, 1)...)
	p := w.connect()
	p.take(cds)
	return p
}

func TestInDeltaANackOfXThenAnAckedChangeToYLeavesXRejected(t *testing.T) {
	inProtocol(t, true, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 1, 1)...)
		p.nack(p.next(cds), blamesX)
		w.publish(clusters(2, 2, 1)...)
		p.ack(p.next(cds))
		w.expect("x", "2 rejected: "+blamesX, "y", "2 held", "z", "1 held")
		if p.has(cds) {
			w.Error("what was refused is sent again for no reason")
		}
	})
}

func TestTheResourceThatAnErrorNamesIsBlamedAndTheRestOfTheResponseIsUnknown(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 2, 1)...)
		p.nack(p.next(cds), blamesX)
		w.expect("x", "2 rejected: "+blamesX, "y", "2 pending", "z", "1 held")
		again := p.next(cds)
		if !w.delta {
			return
		}
		if len(again.resources) != 1 {
			w.Fatalf("y is not sent by itself: %v", again.resources)
		}
		p.ack(again)
		w.expect("x", "2 rejected: "+blamesX, "y", "2 held")
	})
}

func TestAnErrorThatNamesNothingFallsOnWhatChanged(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 2, 1)...)
		p.nack(p.next(cds), "constraint failed")
		w.expect("x", "2 rejected: constraint failed", "y", "2 rejected: constraint failed", "z", "1 held")

		w.publish(clusters(3, 2, 1)...)
		w.expect("x", "3 pending")
		for p.has(cds) {
			p.ack(p.next(cds))
		}
		w.expect("x", "3 held", "y", "2 held")
	})
}

func TestWhatWasOnlySuspectedIsTriedAgainWhenTheRealFaultIsMended(t *testing.T) {
	inProtocol(t, true, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 2, 1)...)
		p.nack(p.next(cds), "constraint failed")
		w.publish(clusters(3, 2, 1)...)
		mended := p.next(cds)
		w.publish(clusters(3, 2, 2)...)
		p.ack(mended)
		// Now y goes along with z, which is at fault and is mended before the NACK comes.
		both := p.next(cds)
		w.publish(clusters(3, 2, 3)...)
		p.nack(both, "constraint failed")
		for p.has(cds) {
			p.ack(p.next(cds))
		}
		w.expect("x", "3 held", "y", "2 held", "z", "3 held")
	})
}

func TestAStandingRefusalIsNotPassedOnToALaterEdit(t *testing.T) {
	inProtocol(t, false, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 1, 1)...)
		p.nack(p.next(cds), "constraint failed")
		w.publish(clusters(2, 2, 1)...)
		p.refuseAll(cds, "constraint failed")
		w.expect("x", "2 rejected: constraint failed", "y", "2 pending")
	})
}

func TestAnErrorDetailWithoutTextIsANack(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 1, 1)...)
		p.nack(p.next(cds), "")
		w.expect("x", "2 rejected: no reason given")
	})
}

func TestANonceThatComesBackWithTheOldVersionAndNoErrorIsANack(t *testing.T) {
	inProtocol(t, false, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 1, 1)...)
		p.nonces[cds] = p.next(cds).nonce
		p.ask(cds)
		w.expect("x", "2 rejected: the proxy kept its earlier version and gave no reason", "y", "1 held")
		p.ack(p.next(cds))
		w.expect("x", "2 held")
	})
}

func TestRepeatingARefusedNonceWithoutTheErrorChangesNothing(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 1, 1)...)
		refused := p.next(cds)
		p.nack(refused, blamesX)
		p.ack(refused)
		w.expect("x", "2 rejected: "+blamesX)
	})
}

func TestAfterARevertWhatWasRefusedIsUnknownUntilTheOldContentIsSentAgain(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 2, 1)...)
		refused := p.next(cds)
		// The snapshot's version is again the one that the proxy declares.
		w.publish(object("x", 3, staticCluster("cx", 1)), object("y", 3, staticCluster("cy", 1)), clusters(1, 1, 1)[2])
		w.expect("y", "3 pending")
		p.nack(refused, blamesX)
		w.expect("x", "3 pending", "y", "3 pending", "z", "1 held")
		p.ack(p.next(cds))
		w.expect("x", "3 held", "y", "3 held")
	})
}

func TestAskingTheCacheToRepeatItselfCostsTheProxyNoWatch(t *testing.T) {
	inProtocol(t, false, func(w *world) {
		first := object("x", 1, routeTable("r", "a"), routeTable("s"))
		w.publish(first)
		p := w.connect()
		p.take(rds, "r", "s")
		w.publish(object("x", 2, routeTable("r", "b"), routeTable("s")))
		refused := p.next(rds)
		w.publish(object("x", 3, first.Resources...))
		// The NACK calls for a repeat, and no longer names all that the snapshot has.
		p.names[rds] = []string{"r"}
		p.nack(refused, "bad table")
		w.publish(object("x", 4, routeTable("r", "c")))
		for p.has(rds) {
			p.ack(p.next(rds))
		}
		w.expect("x", "4 held")
	})
}

func TestIdenticalNacksAreReportedOnce(t *testing.T) {
	inProtocol(t, false, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 1, 1)...)
		p.nack(p.next(cds), blamesX)
		w.report()
		before := w.ledger.requests
		for range 1000 {
			p.nack(p.next(cds), blamesX)
			w.expect("x", "2 rejected: "+blamesX)
		}
		if w.ledger.requests != before {
			w.Errorf("%d more requests", w.ledger.requests-before)
		}
	})
}

func TestAResponseThatALaterAnswerSkipsIsUnknownAndSentAgain(t *testing.T) {
	inProtocol(t, true, func(w *world) {
		p := settled(w)
		w.publish(clusters(2, 1, 1)...)
		p.next(cds)
		p.ask(cds)
		p.ack(p.next(cds))
		w.expect("x", "2 pending")
		p.ack(p.next(cds))
		w.expect("x", "2 held")
	})
}
