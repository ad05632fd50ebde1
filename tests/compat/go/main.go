// Command compat drives a broker with Apache's Go client.
//
//	compat --list
//	compat NAMESRV LABEL SCENARIO...
//	compat --send NAMESRV TOPIC
//	compat --receive NAMESRV TOPIC COUNT
//	compat --guarded NAMESRV
//	compat --probe NAMESRV TOPIC
//
// Scenarios run side by side, and each prints a line that starts with "ok" or "FAIL".
// The client logs to standard error.
package main

import (
	"fmt"
	"log"
	"os"
	"sort"
	"strings"
	"time"
)

const scenarioLimit = 120 * time.Second

var scenarios = map[string]func(*fixture){
	"go-produce":       produce,
	"go-batch":         batch,
	"go-delay":         delay,
	"go-transaction":   transaction,
	"go-push":          pushSharesQueues,
	"go-push-resume":   pushResumes,
	"go-orderly":       orderly,
	"go-retry":         retry,
	"go-tag":           func(f *fixture) { filterByTag(f, "paid", "packed", "lost") },
	"go-tag-non-ascii": func(f *fixture) { filterByTag(f, "已付款", "expédié", "丢失") },
}

func main() {
	args := os.Args[1:]
	switch {
	case len(args) == 3 && args[0] == "--probe":
		probe(args[1], args[2])
	case len(args) == 1 && args[0] == "--list":
		list()
	case len(args) == 3 && args[0] == "--send":
		sendLines(newFixture(args[1], "go-sender"), args[2])
	case len(args) == 4 && args[0] == "--receive":
		printBodies(newFixture(args[1], "go-receiver"), args[2], args[3])
	case len(args) == 2 && args[0] == "--guarded":
		guarded(newFixture(args[1], "shop"))
	case len(args) >= 3:
		if !runAll(args[0], args[1], args[2:]) {
			os.Exit(1)
		}
	default:
		log.Fatal("expected --list, --send, --receive, --guarded, or NAMESRV LABEL SCENARIO...")
	}
}

func list() {
	var names []string
	for name := range scenarios {
		names = append(names, name)
	}
	sort.Strings(names)
	fmt.Println(strings.Join(names, "\n"))
}

func runAll(namesrv, label string, names []string) bool {
	outcomes := make(chan bool)
	for _, name := range names {
		go func(name string) {
			start := time.Now()
			failure := run(namesrv, name)
			verdict, details := "ok", ""
			if failure != nil {
				verdict, details = "FAIL", fmt.Sprint("\n      ", failure)
			}
			seconds := time.Since(start).Seconds()
			fmt.Printf("%-5s %-6s %-26s %5.1f s%s\n", verdict, label, name, seconds, details)
			outcomes <- failure == nil
		}(name)
	}
	allPassed := true
	for range names {
		allPassed = <-outcomes && allPassed
	}
	return allPassed
}

// run returns what the scenario panicked with, or nil if it passed.
func run(namesrv, name string) any {
	scenario, known := scenarios[name]
	if !known {
		return "no such scenario"
	}
	failure := make(chan any, 1)
	go func() {
		defer func() { failure <- recover() }()
		f := newFixture(namesrv, name)
		defer f.close()
		scenario(f)
	}()
	select {
	case outcome := <-failure:
		return outcome
	case <-time.After(scenarioLimit):
		return fmt.Sprint("still running after ", scenarioLimit)
	}
}
