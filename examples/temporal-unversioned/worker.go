// A Temporal worker that stops polling on SIGTERM, and lets its activities finish.
package main

import (
	"log"
	"os"
	"time"

	"go.temporal.io/sdk/client"
	"go.temporal.io/sdk/worker"
)

func main() {
	c, err := client.Dial(client.Options{
		HostPort:  os.Getenv("TEMPORAL_ADDRESS"),
		Namespace: os.Getenv("TEMPORAL_NAMESPACE"),
		// A drain waits for a heartbeat, which by default comes once a minute.
		WorkerHeartbeatInterval: 5 * time.Second,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	w := worker.New(c, "reports", worker.Options{WorkerStopTimeout: time.Hour})
	// Register your workflows and activities here.
	if err := w.Run(worker.InterruptCh()); err != nil {
		log.Fatal(err)
	}
}
