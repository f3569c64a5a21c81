package controlplane

import (
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/hookcert/hookcert/test/internal/controlplane/process"
	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// LaggingAPIServer is an API server that receives all data from etcd with a delay. Its view of webhook
// configurations is stale by the lag, and a request that reaches etcd takes at least that long.
type LaggingAPIServer struct {
	*APIServer
	lag atomic.Int64
}

// AddLaggingAPIServer starts another API server on the same etcd, until t ends.
func (c *Cluster) AddLaggingAPIServer(t scope.T, lag time.Duration) *LaggingAPIServer {
	t.Helper()
	s := &LaggingAPIServer{}
	addr := process.Listen(t, func(conn net.Conn) { s.relay(conn, c.etcdAddr) })
	s.APIServer = c.addAPIServer(t, addr.String())
	s.SetLag(lag) // Set last, because start-up makes hundreds of round trips.
	return s
}

// SetLag sets the delay of all further data from etcd.
func (s *LaggingAPIServer) SetLag(lag time.Duration) { s.lag.Store(int64(lag)) }

func (s *LaggingAPIServer) relay(apiserver net.Conn, etcdAddr string) {
	defer apiserver.Close()
	etcd, err := net.Dial("tcp", etcdAddr)
	if err != nil {
		return
	}
	go func() {
		defer etcd.Close()
		_, _ = io.Copy(etcd, apiserver)
	}()

	// Each chunk is queued with its own delivery time, so that delays do not accumulate.
	type chunk struct {
		data      []byte
		deliverAt time.Time
	}
	queue := make(chan chunk, 1024)
	go func() {
		defer close(queue)
		buf := make([]byte, 32<<10)
		for {
			n, err := etcd.Read(buf)
			if err != nil {
				return
			}
			queue <- chunk{append([]byte(nil), buf[:n]...), time.Now().Add(time.Duration(s.lag.Load()))}
		}
	}()
	for c := range queue {
		time.Sleep(time.Until(c.deliverAt))
		_, _ = apiserver.Write(c.data) // If it has disconnected, the copy above ends the relay.
	}
}
