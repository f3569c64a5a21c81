package process

import (
	"math/rand/v2"
	"net"
	"strconv"
	"syscall"

	"github.com/hookcert/hookcert/test/internal/fixture/scope"
)

// The range lies below the kernel's ephemeral ports, so no outgoing connection
// takes a port between its reservation and its use.
const (
	minPort = 20000
	maxPort = 32000
)

// ReservePort returns a free port that no other call, in this process or another,
// returns until t ends. The UDP port of the same number serves as the lock.
// It is for servers that cannot be given a listener, or that must restart on the same port.
func ReservePort(t scope.T) int {
	t.Helper()
	for range 1000 {
		port := minPort + rand.IntN(maxPort-minPort)
		lock, err := net.ListenPacket("udp", LoopbackAddr(port))
		if err != nil {
			continue
		}
		if !isPortFree(port) {
			lock.Close()
			continue
		}
		t.Cleanup(func() { lock.Close() })
		return port
	}
	t.Fatalf("no free port between %d and %d", minPort, maxPort)
	return 0
}

func isPortFree(port int) bool {
	// A concurrently forked child would keep the test socket open until its exec.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	if err != nil {
		return false
	}
	defer syscall.Close(fd)
	return syscall.Bind(fd, &syscall.SockaddrInet4{Port: port, Addr: [4]byte{127, 0, 0, 1}}) == nil
}

// LoopbackAddr returns the loopback address with the given port.
func LoopbackAddr(port int) string {
	return net.JoinHostPort("127.0.0.1", strconv.Itoa(port))
}

// Listen accepts connections on a loopback port until t ends, and returns its address. It calls
// serve in a new goroutine for each connection.
func Listen(t scope.T, serve func(net.Conn)) *net.TCPAddr {
	t.Helper()
	listener, err := net.Listen("tcp", LoopbackAddr(0))
	scope.Must(t, err)
	Serve(t, listener, serve)
	return listener.Addr().(*net.TCPAddr)
}

// Serve is like Listen, for an existing listener, which it closes when t ends.
func Serve(t scope.T, listener net.Listener, serve func(net.Conn)) {
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn)
		}
	}()
}
