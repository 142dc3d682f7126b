package rollcall

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/envoyproxy/go-control-plane/pkg/cache/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "rollcall.dev/sdk/go/internal/reportpb"
)

// A fake is a rollcall on loopback. Its lock guards all its fields.
type fake struct {
	sync.Mutex
	t       *testing.T
	address string
	server  *grpc.Server
	// ledger is that of the latest stream.
	ledger            *ledger
	streams, goodbyes int
	// token, if set, is required.
	token string
	// frozen, while held, keeps it from applying anything.
	frozen sync.Mutex
}

// newFake has an address at which nothing listens until it is started.
func newFake(t *testing.T) *fake {
	socket := must(net.Listen("tcp", "127.0.0.1:0"))
	defer socket.Close()
	return &fake{t: t, address: socket.Addr().String(), ledger: newLedger()}
}

func (f *fake) start(options ...grpc.ServerOption) *fake {
	f.do(func() { f.ledger = newLedger() })
	f.server = grpc.NewServer(append(options, grpc.UnknownServiceHandler(f.report), grpc.WaitForHandlers(true))...)
	f.t.Cleanup(f.server.Stop)
	go f.server.Serve(must(net.Listen("tcp", f.address)))
	return f
}

func (f *fake) do(action func()) {
	f.Lock()
	defer f.Unlock()
	action()
}

func (f *fake) report(_ any, stream grpc.ServerStream) (err error) {
	own := newLedger()
	f.do(func() {
		f.streams, f.ledger = f.streams+1, own
		if f.token != "" && strings.Join(metadata.ValueFromIncomingContext(stream.Context(), "authorization"), "") != "Bearer "+f.token {
			err = status.Error(codes.Unauthenticated, "the token is not valid")
		}
	})
	for applied := uint64(1); err == nil; applied++ {
		request := &pb.ReportRequest{}
		if err := stream.RecvMsg(request); err == io.EOF {
			f.do(func() { f.goodbyes++ })
			return nil
		} else if err != nil {
			return err
		}
		f.frozen.Lock()
		f.do(func() {
			if err := own.apply(request); err != nil || own.hello == nil {
				f.t.Errorf("rollcall would refuse %v: %v", request, err)
			}
		})
		f.frozen.Unlock()
		err = stream.SendMsg(&pb.ReportResponse{Applied: applied})
	}
	return err
}

// await fails only a test that hangs.
func await(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(90 * time.Second); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never saw %s", what)
		}
	}
}

func (f *fake) await(what string, holds func(*ledger) bool) {
	f.t.Helper()
	await(f.t, what, func() (ok bool) {
		f.do(func() { ok = holds(f.ledger) })
		return ok
	})
}

func (f *fake) awaitAckState(uid, ackState string) {
	f.t.Helper()
	f.await(uid+" "+ackState, func(l *ledger) bool { return l.synced && l.ackState("p", uid) == ackState })
}

type journal struct {
	sync.Mutex
	text bytes.Buffer
}

func (j *journal) Write(line []byte) (int, error) {
	j.Lock()
	defer j.Unlock()
	return j.text.Write(line)
}

func (j *journal) count(text string) int {
	j.Lock()
	defer j.Unlock()
	return strings.Count(j.text.String(), text)
}

func (f *fake) reporter(config Config) (*Reporter, *journal) {
	log := &journal{}
	config.Address, config.Name, config.Kinds = f.address, "a", []string{"widgets.example.com"}
	config.Logger = slog.New(slog.NewTextHandler(log, nil))
	reporter := must(New(config, cache.NewSnapshotCache(false, byCluster{}, nil), byCluster{}))
	f.t.Cleanup(func() { _ = reporter.Close() })
	return reporter, log
}

// selfSigned returns a server's option for the name "rollcall", and the PEM with which to trust it.
func selfSigned() (grpc.ServerOption, []byte) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{DNSNames: []string{"rollcall"}, NotAfter: time.Now().Add(time.Hour)}
	signed := must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))
	option := grpc.Creds(credentials.NewServerTLSFromCert(&tls.Certificate{Certificate: [][]byte{signed}, PrivateKey: key}))
	return option, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed})
}
