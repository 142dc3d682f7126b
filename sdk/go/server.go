package rollcall

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	core "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/config"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"

	"rollcall.dev/sdk/go/internal/link"
	"rollcall.dev/sdk/go/internal/track"
)

// NewServer is [server.NewServer] for a server whose proxies are reported. source is the cache that was given to
// [New], or one that wraps it. callbacks may be nil; a request that they refuse is not counted.
func (r *Reporter) NewServer(ctx context.Context, source cache.Cache, callbacks server.Callbacks, options ...config.XDSOption) server.Server {
	if callbacks == nil {
		callbacks = server.CallbackFuncs{}
	}
	t := &tap{Cache: source, Callbacks: callbacks, reporter: r}
	return server.NewServer(ctx, t, t, options...)
}

// A tap stands between a server and its cache and callbacks. The callbacks know the stream of a request, and
// the cache knows its subscription, so it needs both.
type tap struct {
	cache.Cache
	server.Callbacks
	reporter *Reporter
	// streams has a *tapped for each streamID, and requests for each one's last request.
	streams, requests sync.Map
}

// The two protocols number their streams separately.
type streamID struct {
	number int64
	delta  bool
}

// A tapped is used only by its stream's goroutine.
type tapped struct {
	// typeURL is empty for ADS.
	typeURL string
	delta   bool
	// tracked is nil until the first watch.
	tracked *track.Stream
	request any
	// answer is read before the host's callbacks, which may change the request.
	answer track.Answer
}

func (t *tap) open(id streamID, typeURL string) {
	t.streams.Store(id, &tapped{typeURL: typeURL, delta: id.delta})
}

func (t *tap) stream(id streamID) *tapped {
	if found, ok := t.streams.Load(id); ok {
		return found.(*tapped)
	}
	return &tapped{}
}

func (t *tap) receive(id streamID, request any, answer track.Answer, refused bool, text string) {
	// Envoy cuts its own at 4 KiB.
	const maxRejection = 16 << 10
	s := t.stream(id)
	t.requests.Delete(s.request)
	s.request, s.answer = request, answer
	if refused {
		if s.answer.Rejection = link.ClipMiddle(link.Redact(text), maxRejection); text == "" {
			s.answer.Rejection = "no reason given"
		}
	}
	t.requests.Store(request, s)
}

func (t *tap) respond(id streamID, read func() track.Response) {
	defer t.reporter.state.survive()
	if s := t.stream(id); s.tracked != nil {
		response := read()
		t.reporter.state.update(func(tracker *track.Tracker) { tracker.Respond(s.tracked, response, time.Now()) })
	}
}

func (t *tap) close(id streamID) {
	s := t.stream(id)
	t.streams.Delete(id)
	t.requests.Delete(s.request)
	if s.tracked != nil {
		t.reporter.state.update(func(tracker *track.Tracker) { tracker.Close(s.tracked, time.Now()) })
	}
}

// proxyID is the node's id, after its namespace if it gives one as Istio's proxies do.
func proxyID(node *core.Node) string {
	const maxID = 253
	id := node.GetId()
	if namespace := node.GetMetadata().GetFields()["NAMESPACE"].GetStringValue(); namespace != "" {
		id = namespace + "/" + id
	}
	switch {
	case id == "":
		return "unnamed"
	case id != link.Clip(id, maxID):
		return fmt.Sprintf("%s%.8x", link.Clip(id, maxID-16), sha256.Sum256([]byte(id)))
	}
	return id
}

func (t *tap) OnStreamOpen(ctx context.Context, id int64, typeURL string) error {
	t.open(streamID{id, false}, typeURL)
	return t.Callbacks.OnStreamOpen(ctx, id, typeURL)
}

func (t *tap) OnDeltaStreamOpen(ctx context.Context, id int64, typeURL string) error {
	t.open(streamID{id, true}, typeURL)
	return t.Callbacks.OnDeltaStreamOpen(ctx, id, typeURL)
}

func (t *tap) OnStreamRequest(id int64, request *discovery.DiscoveryRequest) error {
	detail := request.GetErrorDetail()
	answer := track.Answer{Nonce: request.GetResponseNonce(), Version: request.GetVersionInfo()}
	t.receive(streamID{id, false}, request, answer, detail != nil, detail.GetMessage())
	err := t.Callbacks.OnStreamRequest(id, request)
	if s := t.stream(streamID{id, false}); s.tracked != nil && err == nil {
		t.reporter.state.update(func(tracker *track.Tracker) {
			tracker.Unsubscribe(s.tracked, request.GetTypeUrl(), request.GetResourceNames())
		})
	}
	return err
}

func (t *tap) OnStreamDeltaRequest(id int64, request *discovery.DeltaDiscoveryRequest) error {
	detail := request.GetErrorDetail()
	t.receive(streamID{id, true}, request, track.Answer{Nonce: request.GetResponseNonce()}, detail != nil, detail.GetMessage())
	return t.Callbacks.OnStreamDeltaRequest(id, request)
}

// A response is read after the host's callbacks, so that what counts is what goes out.
func (t *tap) OnStreamResponse(ctx context.Context, id int64, request *discovery.DiscoveryRequest, response *discovery.DiscoveryResponse) {
	t.Callbacks.OnStreamResponse(ctx, id, request, response)
	t.respond(streamID{id, false}, func() track.Response { return track.ReadResponse(response) })
}

func (t *tap) OnStreamDeltaResponse(id int64, request *discovery.DeltaDiscoveryRequest, response *discovery.DeltaDiscoveryResponse) {
	t.Callbacks.OnStreamDeltaResponse(id, request, response)
	t.respond(streamID{id, true}, func() track.Response { return track.ReadDeltaResponse(response) })
}

func (t *tap) OnStreamClosed(id int64, node *core.Node) {
	t.close(streamID{id, false})
	t.Callbacks.OnStreamClosed(id, node)
}

func (t *tap) OnDeltaStreamClosed(id int64, node *core.Node) {
	t.close(streamID{id, true})
	t.Callbacks.OnDeltaStreamClosed(id, node)
}
