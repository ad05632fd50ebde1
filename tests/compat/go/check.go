package main

import (
	"fmt"
	"reflect"
	"sort"
	"time"
)

// A check that fails panics, which ends its scenario.

const (
	patience      = 30 * time.Second
	retryInterval = 25 * time.Millisecond
)

func must(what string, err error) {
	if err != nil {
		panic(fmt.Errorf("%s: %w", what, err))
	}
}

func equal[T any](what string, expected, actual T) {
	must(what, difference(expected, actual))
}

func difference[T any](expected, actual T) error {
	if reflect.DeepEqual(expected, actual) {
		return nil
	}
	return fmt.Errorf("expected %v, got %v", expected, actual)
}

// eventually repeats an attempt until it returns no error.
func eventually(what string, attempt func() error) {
	deadline := time.Now().Add(patience)
	for err := attempt(); err != nil; err = attempt() {
		if time.Now().After(deadline) {
			must(fmt.Sprint(what, ", after ", patience), err)
		}
		time.Sleep(retryInterval)
	}
}

func sorted(items []string) []string {
	result := append([]string{}, items...)
	sort.Strings(result)
	return result
}
