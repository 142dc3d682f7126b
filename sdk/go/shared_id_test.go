package rollcall

import (
	"strings"
	"testing"
	"time"
)

func twins(w *world) (first, second *script) {
	first, second = settled(w), w.connect()
	second.take(cds)
	return first, second
}

func TestAProxyThatDisconnectsKeepsItsPlaceBesideAnotherWithItsId(t *testing.T) {
	for _, olderLeaves := range []bool{false, true} {
		inBothProtocols(t, func(w *world) {
			stays, leaves := twins(w)
			if olderLeaves {
				stays, leaves = leaves, stays
			}
			leaves.close()
			w.publish(clusters(2, 1, 1)...)
			stays.ack(stays.next(cds))
			w.pass(9 * time.Second)
			w.expect("x", "2 pending", "y", "1 held")
			w.pass(2 * time.Second)
			w.expect("x", "2 held")
		})
	}
}

func TestOneNewStreamReplacesOnlyOneThatClosed(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		behind, ahead := twins(w)
		w.publish(clusters(2, 1, 1)...)
		ahead.ack(ahead.next(cds))
		behind.close()
		ahead.reconnect().take(cds)
		w.expect("x", "2 pending")
		behind.reconnect().take(cds)
		w.expect("x", "2 held")
	})
}

func TestStreamsOfSingleTypesKeepTheirPlaceOnlyIfTheIdIsShared(t *testing.T) {
	for proxies, want := range map[int]string{1: "2 held", 2: "2 pending"} {
		inBothProtocols(t, func(w *world) {
			w.publish(object("x", 1, edsCluster("c", 1), endpoints("c", 1)))
			for range proxies {
				w.connectFor(cds).take(cds)
			}
			stays, leaves := w.connectFor(eds), w.connectFor(eds)
			stays.take(eds, "c")
			leaves.take(eds, "c")
			leaves.close()
			w.publish(object("x", 2, edsCluster("c", 1), endpoints("c", 2)))
			stays.ack(stays.next(eds))
			w.expect("x", want)
		})
	}
}

func TestOneWarningNamesASharedId(t *testing.T) {
	inBothProtocols(t, func(w *world) {
		settled(w).reconnect().take(cds)
		if w.logged.Len() > 0 {
			w.Errorf("a reconnect is logged: %s", w.logged)
		}
		w.connect().take(cds)
		w.connect().take(cds)
		if text := w.logged.String(); strings.Count(text, "same node id") != 1 || !strings.Contains(text, " id=p\n") {
			w.Errorf("logged: %s", text)
		}
	})
}
