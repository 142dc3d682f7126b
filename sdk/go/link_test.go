package rollcall

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"

	"rollcall.dev/sdk/go/internal/track"
)

// serve connects the proxy "p", and returns what edits the object "x" and waits for the proxy to get it.
func serve(t *testing.T, reporter *Reporter) (edit func(generation int)) {
	p := dial(t.Context(), reporter.NewServer(t.Context(), reporter.snapshots, nil), &core.Node{Id: "p", Cluster: "web"}, true, "", 1)
	p.post(p.request(cds, nil, "", nil))
	return func(generation int) {
		x := object("x", int64(generation), staticCluster("c", generation))
		if err := reporter.SetSnapshot(t.Context(), "web", snapshotOf([]Object{x}), x); err != nil {
			t.Fatal(err)
		}
		reporter.Observe(x)
		p.post(p.answer(<-p.inbox, nil))
	}
}

func TestAnAbsentRollcallHoldsNothingUpAndIsToldEverythingEachTimeItStarts(t *testing.T) {
	f := newFake(t)
	reporter, _ := f.reporter(Config{})
	edit := serve(t, reporter)
	for generation := 1; generation <= 3; generation++ {
		edit(generation)
		f.start().awaitAckState("x", fmt.Sprint(generation, " held"))
		f.do(func() {
			if got := f.ledger.observed["x"].GetObject().GetGeneration(); got != int64(generation) {
				t.Errorf("observed generation %d", got)
			}
		})
		f.server.Stop()
	}
}

func TestASlowRollcallHoldsNothingUpAndIsToldOnlyWhereThingsEnded(t *testing.T) {
	f := newFake(t).start()
	reporter, _ := f.reporter(Config{})
	edit := serve(t, reporter)
	edit(1)
	f.awaitAckState("x", "1 held")

	f.frozen.Lock()
	var before int
	f.do(func() { before = f.ledger.requests })
	for generation := 2; generation <= 1000; generation++ {
		edit(generation)
	}
	f.frozen.Unlock()
	f.awaitAckState("x", "1000 held")
	f.do(func() {
		if requests := f.ledger.requests - before; requests > 4 || len(f.ledger.versions) != 1 {
			t.Errorf("%d requests left the versions %v", requests, f.ledger.versions)
		}
	})
}

func TestNothingCountsBeforeTheFirstObserveEvenIfItListsNothing(t *testing.T) {
	f := newFake(t).start()
	reporter, _ := f.reporter(Config{Peers: []string{"b", "", "b"}})
	greets := func(peers ...string) func(*ledger) bool {
		return func(l *ledger) bool { return slices.Equal(l.hello.GetPeers(), peers) && !l.synced }
	}
	f.await("the first peers", greets("a", "b"))
	reporter.SetPeers("c", "a")
	f.await("the new peers", greets("a", "c"))
	reporter.Observe()
	f.await("the end of the restatement", func(l *ledger) bool { return l.synced })
}

func TestCloseSendsWhatIsLeftAndSaysGoodbye(t *testing.T) {
	f := newFake(t).start()
	reporter, _ := f.reporter(Config{})
	edit := serve(t, reporter)
	edit(1)
	f.awaitAckState("x", "1 held")
	edit(2)
	// A loaded machine may take longer than Close waits.
	if err := reporter.Close(); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	f.await("a goodbye", func(l *ledger) bool { return f.goodbyes == 1 && l.observed["x"].GetObject().GetGeneration() == 2 })
	// The host serves on.
	edit(3)
}

func TestCloseGivesUpOnARollcallThatIsFrozenOrAbsent(t *testing.T) {
	f := newFake(t)
	absent, _ := f.reporter(Config{})
	if absent.Close() == nil {
		t.Error("a goodbye to nobody")
	}
	f.frozen.Lock()
	defer f.frozen.Unlock()
	reporter, _ := f.start().reporter(Config{})
	f.await("a stream", func(*ledger) bool { return f.streams > 0 })
	if err := reporter.Close(); !errors.Is(err, context.DeadlineExceeded) {
		t.Error(err)
	}
}

func TestTheCAAndTheTokenAreReadAgainAndARefusalIsLoggedOnce(t *testing.T) {
	ca, token := filepath.Join(t.TempDir(), "ca"), filepath.Join(t.TempDir(), "token")
	write := func(path string, content []byte) {
		if err := errors.Join(os.WriteFile(path+".new", content, 0o600), os.Rename(path+".new", path)); err != nil {
			t.Fatal(err)
		}
	}
	f := newFake(t)
	f.token = "second"
	certificate, authority := selfSigned()
	write(ca, authority)
	write(token, []byte("first\n"))
	reporter, log := f.start(certificate).reporter(Config{CAFile: ca, ServerName: "rollcall", TokenFile: token})
	serve(t, reporter)(1)
	f.await("several attempts", func(*ledger) bool { return f.streams >= 4 })
	if log.count("the token is not valid") != 1 || log.count("first") > 0 {
		t.Errorf("the log is %s", &log.text)
	}
	write(token, []byte("\ufeffsecond\r\n"))
	f.awaitAckState("x", "1 held")
	await(t, "the all-clear", func() bool { return log.count("reporting to rollcall again") == 1 })

	f.server.Stop()
	certificate, authority = selfSigned()
	f.start(certificate)
	await(t, "the cause", func() bool { return log.count("unknown authority") == 1 })
	write(ca, append([]byte("\ufeff"), authority...))
	f.awaitAckState("x", "1 held")
}

func TestATokenNeverGoesInTheClear(t *testing.T) {
	token := filepath.Join(t.TempDir(), "token")
	if err := os.WriteFile(token, []byte("secret"), 0o600); err != nil {
		t.Fatal(err)
	}
	f := newFake(t).start()
	_, log := f.reporter(Config{TokenFile: token})
	await(t, "a failed handshake", func() bool { return log.count("handshake") > 0 })
	f.do(func() {
		if f.streams > 0 {
			t.Error("a stream without TLS")
		}
	})
}

func TestAFaultInTheTrackerEndsReportingWithoutAGoodbyeAndSparesTheHost(t *testing.T) {
	f := newFake(t).start()
	reporter, log := f.reporter(Config{})
	edit := serve(t, reporter)
	edit(1)
	f.awaitAckState("x", "1 held")
	reporter.state.update(func(*track.Tracker) { panic("a fault") })
	edit(2)
	err := reporter.Close()
	f.server.Stop()
	if err == nil || f.goodbyes > 0 || log.count("a fault") != 1 || f.ledger.ackState("p", "x") != "1 held" {
		t.Errorf("Close gave %v; the log is %s", err, &log.text)
	}
}

func TestNewSaysWhatIsMissing(t *testing.T) {
	snapshots, kinds := cache.NewSnapshotCache(false, byCluster{}, nil), []string{"widgets.example.com"}
	for want, config := range map[string]Config{"Address": {Kinds: kinds}, "Kinds": {Address: "127.0.0.1:1"}} {
		if _, err := New(config, snapshots, byCluster{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("for %s: %v", want, err)
		}
	}
}
