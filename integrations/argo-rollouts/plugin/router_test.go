package main

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/argoproj/argo-rollouts/pkg/apis/rollouts/v1alpha1"
	"github.com/argoproj/argo-rollouts/utils/plugin/types"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic/fake"
	clienttesting "k8s.io/client-go/testing"
	"sigs.k8s.io/yaml"
)

const (
	withIstio = `{istio: {virtualService: {name: web.edge, routes: [primary]},
		destinationRule: {name: web, stableSubsetName: stable, canarySubsetName: canary}}, plugins: {rollcall/wait: %s}}`
	withRoute = `{plugins: {rollcall/wait: {httpRoutes: [edge/web]}}}`
)

func parse[T any](t *testing.T, text string) *T {
	t.Helper()
	var value T
	if err := yaml.Unmarshal([]byte(strings.ReplaceAll(text, "\t", " ")), &value); err != nil {
		t.Fatal(err, text)
	}
	return &value
}

func rollout(t *testing.T, routing string) *v1alpha1.Rollout {
	return parse[v1alpha1.Rollout](t, `{metadata: {namespace: shop}, spec: {strategy: {canary:
		{stableService: old, canaryService: new, trafficRouting: `+routing+`}}}}`)
}

func verdict(generation, reason, message string) string {
	status := map[bool]string{true: "True", false: "False"}[reason == "UpToDate"]
	return fmt.Sprintf(`[{type: Reconciled, status: "%s", reason: %s, message: "%s", observedGeneration: %s,
		lastTransitionTime: "2026-01-02T00:00:00Z"}]`, status, reason, message, generation)
}

var upToDate = verdict(`"2"`, "UpToDate", "4/4 proxies up to date.")

func object(t *testing.T, kind kind, namespace, spec, status string) *unstructured.Unstructured {
	return parse[unstructured.Unstructured](t, fmt.Sprintf(`{apiVersion: %s, kind: %s, spec: %s, status: %s,
		metadata: {name: web, namespace: %s, generation: 2, creationTimestamp: "2026-01-01T00:00:00Z"}}`,
		kind.resource.GroupVersion(), kind.name, spec, status, namespace))
}

func service(t *testing.T, conditions string) *unstructured.Unstructured {
	return object(t, virtualService, "edge", `{http: [
		{name: other, route: [{destination: {host: old}}, {destination: {host: new.shop}, weight: 100}]},
		{name: primary, route: [{destination: {host: web, subset: stable}, weight: 70},
			{destination: {host: web, subset: canary}, weight: 30}]}]}`, `{conditions: `+conditions+`}`)
}

func rule(t *testing.T, conditions string) *unstructured.Unstructured {
	return object(t, destinationRule, "shop", `{}`, `{conditions: `+conditions+`}`)
}

func routerOver(objects ...runtime.Object) *router {
	r := newRouter()
	r.client, r.patience = fake.NewSimpleDynamicClient(runtime.NewScheme(), objects...), 0
	return r
}

// expect takes the words of the error, or "" for a pass.
func expect(t *testing.T, r *router, rollout *v1alpha1.Rollout, weight int32, words string) {
	t.Helper()
	said := r.SetWeight(rollout, weight, nil).ErrorString
	if !strings.Contains(said, words) || (said == "") != (words == "") {
		t.Errorf("expected %q, got %q", words, said)
	}
	if verified, _ := r.VerifyWeight(rollout, weight, nil); (verified == types.Verified) != (words == "") {
		t.Errorf("VerifyWeight gave %v where SetWeight gave %q", verified, said)
	}
}

func TestOnlyATrueOfThePresentGenerationPasses(t *testing.T) {
	for _, c := range []struct{ conditions, settings, words string }{
		{upToDate, `{}`, ""},
		{verdict("2", "UpToDate", "4/4 proxies up to date."), `{}`, ""},
		{`[]`, `{}`, "no verdict on generation 2"},
		{verdict("1", "UpToDate", "4/4 proxies up to date."), `{}`, "no verdict on generation 2"},
		{strings.Replace(upToDate, "2026", "2025", 1), `{}`, "no verdict on generation 2"},
		{verdict("2", "UpToDate", "another controller's"), `{}`, "another controller's"},
		{verdict("2", "Propagating", "3/4 proxies up to date."), `{}`, "not on every proxy yet: 3/4"},
		{verdict("2", "Propagating", "3/4 proxies up to date."), `{threshold: 0.75}`, ""},
		{verdict("2", "Propagating", "2/4 proxies up to date."), `{threshold: 0.75}`, "2/4"},
		{verdict("2", "Rejected", "3/4 proxies up to date. Rejected by a: no"), `{}`, "Rejected by a: no"},
		{verdict("2", "Settling", "Waiting."), `{threshold: 0.1}`, "Waiting."},
		{verdict("2", "NoProxies", "0/0 proxies up to date."), `{threshold: 0.1}`, "NoProxies"},
		{upToDate, `{threshold: 0}`, "threshold must be above 0"},
		{upToDate, `{httpRoute: web}`, `unknown field "httpRoute"`},
	} {
		own := rollout(t, fmt.Sprintf(withIstio, c.settings))
		expect(t, routerOver(service(t, c.conditions), rule(t, upToDate)), own, 30, c.words)
		expect(t, routerOver(service(t, upToDate), rule(t, c.conditions)), own, 30, c.words)
	}
}

func TestATrueOfAnotherWeightDoesNotPass(t *testing.T) {
	istio := routerOver(service(t, upToDate), rule(t, upToDate))
	expect(t, istio, rollout(t, fmt.Sprintf(withIstio, `{}`)), 100, "edge/web: the canary's weight is 30")

	spec := `{rules: [{backendRefs: [{name: new, weight: 1}]}, {backendRefs: [{name: old, weight: 70}, {name: new, weight: 30}]}]}`
	route := func(controller string) *router {
		status := `{parents: [{controllerName: ` + controller + `, conditions: ` + upToDate + `}]}`
		return routerOver(object(t, httpRoute, "edge", spec, status))
	}
	own := rollout(t, withRoute)
	expect(t, route("rollcall.dev/observer"), own, 30, "")
	expect(t, route("rollcall.dev/observer"), own, 1, "its router has yet to write 1")
	expect(t, route("example.com/other"), own, 30, "no verdict")
	own.Spec.Strategy.Canary.CanaryService = "misspelt"
	expect(t, route("rollcall.dev/observer"), own, 30, "no route leads to both")
}

func TestWhatCannotBeReadHoldsTheRollout(t *testing.T) {
	expect(t, routerOver(), rollout(t, withRoute), 0, "HTTPRoute edge/web: ")
	expect(t, routerOver(), rollout(t, `{plugins: {rollcall/wait: {}}}`), 0, "nothing to wait for")
	expect(t, routerOver(), rollout(t, `{plugins: {other/name: {}}}`), 0, "must be named rollcall/wait")
}

func TestACallWaitsForARolloutThatIsUnderWayUnlessTooManyDo(t *testing.T) {
	r, own, reads := routerOver(service(t, upToDate)), rollout(t, fmt.Sprintf(withIstio, `{}`)), 0
	r.patience = time.Minute
	r.client.(*fake.FakeDynamicClient).PrependReactor("get", "destinationrules",
		func(clienttesting.Action) (bool, runtime.Object, error) {
			reads++
			return true, rule(t, map[bool]string{true: upToDate, false: `[]`}[reads == 3]), nil
		})
	if said := r.SetWeight(own, 30, nil); said.HasError() || reads != 3 {
		t.Errorf("%q after %d reads", said, reads)
	}
	for range maxWaiting {
		r.waiting <- struct{}{}
	}
	if said := r.SetWeight(own, 30, nil); !said.HasError() || reads != 4 {
		t.Errorf("%q after %d reads", said, reads)
	}
}
