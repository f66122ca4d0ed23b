// A lean push sender on Go's standard library: the bar that the relay is measured against.
//
// It has no store, deadline, retry or metric. Devices are decoded and tokens signed before the clock starts,
// and whatever a fan-out's requests share is built once. bench/peers.py describes how it is driven.
package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"runtime/debug"
	"strconv"
	"sync"
	"sync/atomic"
)

type subscription struct {
	ApnsToken, FcmToken, Endpoint string
	Keys                          struct{ P256dh, Auth string }
}

// A provider prepares one fan-out, and returns the maker of each device's request.
type provider func() func(device int) *http.Request

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func post(target *url.URL, header http.Header, body []byte) *http.Request {
	return &http.Request{
		Method: "POST", URL: target, Header: header,
		Body: io.NopCloser(bytes.NewReader(body)), ContentLength: int64(len(body)),
	}
}

func send(transport *http.Transport, request *http.Request) {
	response := must(transport.RoundTrip(request))
	must(io.Copy(io.Discard, response.Body))
	response.Body.Close()
	if response.ProtoMajor != 2 || response.StatusCode/100 != 2 {
		log.Fatal(response.Proto, " ", response.Status)
	}
}

// A transport for each connection, kept within the server's stream limit, so that none dials or searches a pool.
type connection struct {
	transport *http.Transport
	dialled   sync.Once
}

func fanOut(connections []connection, streams, count int, request func(int) *http.Request) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for i := 0; i < len(connections)*streams && i < count; i++ {
		workers.Add(1)
		go func(c *connection) {
			defer workers.Done()
			for device := int(next.Add(1)) - 1; device < count; device = int(next.Add(1)) - 1 {
				first := false
				c.dialled.Do(func() { first = true; send(c.transport, request(device)) })
				if !first {
					send(c.transport, request(device))
				}
			}
		}(&connections[i/streams])
	}
	workers.Wait()
}

func main() {
	debug.SetGCPercent(800) // Memory for speed.
	var devices []subscription
	must(0, json.Unmarshal(must(os.ReadFile(os.Args[2])), &devices))
	prepare := map[string]func([]subscription) provider{"apns": apns, "fcm": fcm, "webpush": webPush}[os.Args[1]](devices)

	streams := must(strconv.Atoi(os.Getenv("STREAMS")))
	connections := make([]connection, must(strconv.Atoi(os.Getenv("IN_FLIGHT")))/streams)
	for i := range connections {
		connections[i].transport = &http.Transport{ForceAttemptHTTP2: true, DisableCompression: true}
	}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		fanOut(connections, streams, must(strconv.Atoi(orders.Text())), prepare())
		fmt.Println(orders.Text())
	}
}
