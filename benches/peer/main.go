// Command peer is the go-control-plane server that rollcall is measured against. It serves the
// resources of every XdsConfig to every proxy. It validates nothing, tracks no ACK and writes no status.
package main

import (
	"context"
	"flag"
	"log"
	"net"
	"time"

	discovery "github.com/envoyproxy/go-control-plane/envoy/service/discovery/v3"
	"github.com/envoyproxy/go-control-plane/pkg/server/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/keepalive"
)

func main() {
	kind := flag.String("cache", "linear", "linear or snapshot")
	address := flag.String("xds-addr", "127.0.0.1:18000", "where proxies connect")
	kubeconfig := flag.String("kubeconfig", "", "a kubeconfig in JSON, with one cluster and one token")
	flag.Parse()

	newStore, ok := map[string]func() store{"linear": newLinear, "snapshot": newSnapshots}[*kind]
	if !ok {
		log.Fatalf("there is no cache called %q", *kind)
	}
	resources := newStore()
	objects, err := newSource(*kubeconfig, resources)
	if err != nil {
		log.Fatal(err)
	}
	if err := objects.list(); err != nil {
		log.Fatal(err)
	}
	go func() { log.Fatal(objects.watch()) }()

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	// The same keepalive as rollcall's.
	pings := keepalive.ServerParameters{Time: 15 * time.Second, Timeout: 10 * time.Second}
	grpcServer := grpc.NewServer(grpc.KeepaliveParams(pings))
	xds := server.NewServer(context.Background(), resources, nil)
	discovery.RegisterAggregatedDiscoveryServiceServer(grpcServer, xds)
	log.Print("listening")
	log.Fatal(grpcServer.Serve(listener))
}
