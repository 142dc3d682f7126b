package track

import (
	"fmt"
	"testing"
	"time"

	cluster "github.com/envoyproxy/go-control-plane/envoy/config/cluster/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/types"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/resource/v3"
)

func TestNothingPilesUpWhileObjectsAndProxiesComeAndGoUnreported(t *testing.T) {
	tracker, now := New(), time.Unix(1, 0)
	for i := range 2000 {
		name := fmt.Sprint(i)
		resources := []types.Resource{&cluster.Cluster{Name: name}}
		snapshot, _ := cache.NewSnapshot(name, map[string][]types.Resource{resource.ClusterType: resources})
		for _, node := range []string{"shared", name} {
			read, _ := Read(snapshot, []Source{{Generation{name, 1}, resources}}, nil)
			tracker.SetSnapshot(node, read, now)
			tracker.Close(tracker.Open(name, node, "", true, now), now)
		}
		tracker.ClearSnapshot(name)
		tracker.Observe([]Observation{{Generation: Generation{name, 1}}}, now)
		now = now.Add(time.Minute)
		tracker.Tick(now)
	}
	shared := tracker.nodes["shared"]
	sizes := []int{len(tracker.nodes), len(tracker.proxies), len(tracker.touched), len(tracker.observations), len(tracker.unreported), len(shared.dropped), len(shared.streams)}
	for _, size := range sizes {
		if size > 10 {
			t.Fatalf("sizes are %v", sizes)
		}
	}
}

func TestAProxyThatNeverAnswersCostsABoundedNumberOfResponses(t *testing.T) {
	sub := newSubscription(resource.ClusterType, true)
	sub.subscribe(true, nil)
	for i := range 1000 {
		sub.send(Response{nonce: fmt.Sprint(i), contents: map[string]digest{"c": {2, byte(i)}}}, nil)
	}
	if len(sub.inFlight) > maxInFlight || len(sub.unsure) != 1 {
		t.Errorf("%d in flight, %d unsure", len(sub.inFlight), len(sub.unsure))
	}
}
