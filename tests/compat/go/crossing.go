package main

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
)

// Go's part in scripts/lib/crossing.sh.

// sendLines sends each line of standard input. The client compresses those of 4 KiB or more.
func sendLines(f *fixture, topic string) {
	defer f.close()
	input, err := io.ReadAll(os.Stdin)
	must("reading standard input", err)
	p := f.producer()
	for _, line := range strings.Split(strings.TrimSuffix(string(input), "\n"), "\n") {
		send(p, text(topic, line))
	}
}

// printBodies waits for so many messages, and prints a body to a line.
func printBodies(f *fixture, topic, count string) {
	defer f.close()
	expected, err := strconv.Atoi(count)
	must("reading the count", err)
	m := f.member(subscription{group: "group", topic: topic})
	eventually("messages received", func() error { return difference(expected, len(m.bodies())) })
	fmt.Println(strings.Join(m.bodies(), "\n"))
}
