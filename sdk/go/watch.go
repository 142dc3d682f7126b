package rollcall

import (
	"maps"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"google.golang.org/protobuf/proto"

	"rollcall.dev/sdk/go/internal/track"
)

// unconfirmed is a version that no snapshot has, so that the cache sends what it would take to be delivered.
const unconfirmed = "rollcall-unconfirmed"

func (t *tap) CreateWatch(request *cache.Request, subscription cache.Subscription, responses chan cache.Response) (func(), error) {
	asked := track.Request{TypeURL: request.GetTypeUrl(), Version: request.GetVersionInfo()}
	repeat := t.watch(request, request.GetNode(), subscription, asked)
	if !repeat.All {
		return t.Cache.CreateWatch(request, subscription, responses)
	}
	forced, queued := proto.CloneOf(request), len(responses)
	forced.VersionInfo = unconfirmed
	cancel, err := t.Cache.CreateWatch(forced, subscription, responses)
	if err != nil || !repeat.LeavesSomeOut || len(responses) > queued {
		return cancel, err
	}
	// A cache in ADS mode drops a request that it cannot answer yet. It may keep the proxy's own as a watch.
	if cancel != nil {
		cancel()
	}
	if len(responses) > queued {
		return func() {}, nil
	}
	return t.Cache.CreateWatch(request, subscription, responses)
}

func (t *tap) CreateDeltaWatch(request *cache.DeltaRequest, subscription cache.Subscription, responses chan cache.DeltaResponse) (func(), error) {
	asked := track.Request{TypeURL: request.GetTypeUrl(), Declared: request.GetInitialResourceVersions(), Added: request.GetResourceNamesSubscribe()}
	if names := t.watch(request, request.GetNode(), subscription, asked).Names; len(names) > 0 {
		returned := make(map[string]string, len(subscription.ReturnedResources()))
		maps.Copy(returned, subscription.ReturnedResources())
		for _, name := range names {
			returned[name] = unconfirmed
		}
		subscription = doubted{subscription, returned}
	}
	return t.Cache.CreateDeltaWatch(request, subscription, responses)
}

type doubted struct {
	cache.Subscription
	returned map[string]string
}

func (d doubted) ReturnedResources() map[string]string { return d.returned }

func (t *tap) watch(request any, node *core.Node, subscription cache.Subscription, asked track.Request) (repeat track.Repeat) {
	found, ok := t.requests.LoadAndDelete(request)
	if !ok {
		return repeat
	}
	s := found.(*tapped)
	s.request = nil
	asked.Answer = s.answer
	asked.Wildcard, asked.Names = subscription.IsWildcard(), maps.Clone(subscription.SubscribedResources())
	var nodeKey string
	if s.tracked == nil {
		nodeKey = t.reporter.hash.ID(node)
	}
	isShared := false
	t.reporter.state.update(func(tracker *track.Tracker) {
		now := time.Now()
		if s.tracked == nil {
			s.tracked = tracker.Open(proxyID(node), nodeKey, s.typeURL, s.delta, now)
			isShared = s.tracked.HasTwin()
		}
		repeat = tracker.Request(s.tracked, asked, now)
	})
	if isShared {
		t.reporter.state.warn("two streams have the same node id and count as one proxy; give each proxy its own id", "id", proxyID(node))
	}
	return repeat
}
