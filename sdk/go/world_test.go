package rollcall

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/config"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"

	"rollcall.dev/sdk/go/internal/link"
	"rollcall.dev/sdk/go/internal/track"
)

// byCluster gives the proxies of one cluster the same snapshot.
type byCluster struct{}

func (byCluster) ID(node *core.Node) string { return node.GetCluster() }

// A world is the real cache and server on a fake clock, reporting straight into a ledger.
type world struct {
	*testing.T
	delta bool
	// ads is the cache's mode.
	ads      bool
	logged   *strings.Builder
	reporter *Reporter
	server   server.Server
	encoder  *link.Encoder
	ledger   *ledger
}

func newWorld(t *testing.T, delta, ads bool, options ...config.XDSOption) *world {
	w := &world{T: t, delta: delta, ads: ads, logged: &strings.Builder{}, ledger: newLedger()}
	state := &state{tracker: track.New(), log: slog.New(slog.NewTextHandler(io.MultiWriter(t.Output(), w.logged), nil)), wake: func() {}, stop: t.Fail}
	w.reporter = &Reporter{snapshots: cache.NewSnapshotCache(ads, byCluster{}, nil), hash: byCluster{}, state: state}
	w.server = w.reporter.NewServer(t.Context(), w.reporter.snapshots, nil, options...)
	w.encoder = link.NewEncoder(false, w.ledger.apply)
	go state.keepTime(t.Context())
	return w
}

func inProtocol(t *testing.T, delta bool, test func(*world)) {
	for _, ads := range []bool{false, true} {
		name := map[bool]string{false: "state of the world", true: "delta"}[delta] + map[bool]string{true: " with the cache in ADS mode"}[ads]
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(newWorld(t, delta, ads)) })
		})
	}
}

func inBothProtocols(t *testing.T, test func(*world)) {
	inProtocol(t, false, test)
	inProtocol(t, true, test)
}

// withholds is whether the cache leaves a request unanswered that does not name all its resources of the type.
func (w *world) withholds() bool { return w.ads && !w.delta }

// publish makes these objects all that the node "web" has.
func (w *world) publish(objects ...Object) {
	w.set("web", snapshotOf(objects), objects...)
	w.reporter.Observe(objects...)
}

func (w *world) set(node string, snapshot *cache.Snapshot, objects ...Object) {
	if err := w.reporter.SetSnapshot(context.Background(), node, snapshot, objects...); err != nil {
		w.Fatal(err)
	}
	synctest.Wait()
}

func (w *world) pass(duration time.Duration) {
	time.Sleep(duration)
	synctest.Wait()
}

func (w *world) report() {
	w.Helper()
	if err := w.encoder.Flush(w.reporter.state); err != nil {
		w.Fatal(err)
	}
}

// expect takes pairs of a UID and the ACK state on it of the proxy "p".
func (w *world) expect(pairs ...string) {
	w.Helper()
	w.report()
	for i := 0; i < len(pairs); i += 2 {
		if got := w.ledger.ackState("p", pairs[i]); got != pairs[i+1] {
			w.Fatalf("%s is %q, want %q", pairs[i], got, pairs[i+1])
		}
	}
}
