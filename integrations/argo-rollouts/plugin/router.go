package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/argoproj/argo-rollouts/pkg/apis/rollouts/v1alpha1"
	"github.com/argoproj/argo-rollouts/utils/plugin/types"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/clientcmd"
)

const (
	// The controller has ten workers for all Rollouts, and a call that waits takes one.
	maxWaiting     = 4
	pollInterval   = 200 * time.Millisecond
	requestTimeout = 10 * time.Second
)

type router struct {
	client  dynamic.Interface
	waiting chan struct{}
	// How long one call waits. Most rollouts end sooner, and so cause no warning on the Rollout.
	patience time.Duration
}

func newRouter() *router {
	return &router{waiting: make(chan struct{}, maxWaiting), patience: 5 * time.Second}
}

func rpcError(err error) types.RpcError {
	if err == nil {
		return types.RpcError{}
	}
	return types.RpcError{ErrorString: "rollcall: " + err.Error()}
}

func (r *router) InitPlugin() types.RpcError {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return rpcError(err)
	}
	// As the controller's own.
	config.QPS, config.Burst = 40, 80
	r.client, err = dynamic.NewForConfig(config)
	return rpcError(err)
}

// SetWeight is where the Rollout is held. An error here ends the controller's pass before it records the weight or
// scales anything. An answer of VerifyWeight would not stop dynamicStableScale.
func (r *router) SetWeight(rollout *v1alpha1.Rollout, weight int32, _ []v1alpha1.WeightDestination) types.RpcError {
	deadline := time.Now()
	select {
	case r.waiting <- struct{}{}:
		defer func() { <-r.waiting }()
		deadline = deadline.Add(r.patience)
	default:
	}
	for {
		err := r.check(rollout, weight)
		if !errors.Is(err, errUnderWay) || !time.Now().Before(deadline) {
			return rpcError(err)
		}
		time.Sleep(pollInterval)
	}
}

func (r *router) VerifyWeight(
	rollout *v1alpha1.Rollout, weight int32, _ []v1alpha1.WeightDestination,
) (types.RpcVerified, types.RpcError) {
	if err := r.check(rollout, weight); err != nil {
		return types.NotVerified, rpcError(err)
	}
	return types.Verified, types.RpcError{}
}

// check reads each object from the API server, since a cache may still show the True of the last weight.
func (r *router) check(rollout *v1alpha1.Rollout, weight int32) error {
	targets, threshold, err := targetsOf(rollout)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), requestTimeout)
	defer cancel()
	var underWay error
	for _, target := range targets {
		object, err := r.client.Resource(target.kind.resource).Namespace(target.namespace).
			Get(ctx, target.name, metav1.GetOptions{})
		if err == nil {
			err = target.checkWeight(object, rollout, weight)
		}
		if err == nil {
			err = checkVerdict(object, threshold)
		}
		if err == nil {
			continue
		}
		err = fmt.Errorf("%s %s/%s: %w", target.kind.name, target.namespace, target.name, err)
		if !errors.Is(err, errUnderWay) {
			return err
		}
		if underWay == nil {
			underWay = err
		}
	}
	return underWay
}

// The controller calls SetWeight after each of the next four, so that covers what the other routers do in them.

func (*router) UpdateHash(*v1alpha1.Rollout, string, string, []v1alpha1.WeightDestination) types.RpcError {
	return types.RpcError{}
}

func (*router) SetHeaderRoute(*v1alpha1.Rollout, *v1alpha1.SetHeaderRoute) types.RpcError {
	return types.RpcError{}
}

func (*router) SetMirrorRoute(*v1alpha1.Rollout, *v1alpha1.SetMirrorRoute) types.RpcError {
	return types.RpcError{}
}

func (*router) RemoveManagedRoutes(*v1alpha1.Rollout) types.RpcError {
	return types.RpcError{}
}

func (*router) Type() string {
	return "rollcall"
}
